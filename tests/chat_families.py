"""Model families: their chat templates and special tokens, and replies as their models write them.

The templates are read from the installed TRL. The tokenizers have one token a byte.
"""

import importlib.util
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_trainer.chat.template import Chat
from tests.scripted import byte_tokenizer

_TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"

ARGUMENTS = {"city": "12", "days": 3}  # Only the schema says that the first is text.
_JSON = '{"city": "12", "days": 3}'


def forecast(city: str, days: int) -> str:
    """Tells the weather."""
    return f"Rain in {city} for {days + 1} days"


@dataclass(frozen=True)
class Family:
    template: str  # The name of one of TRL's, or Jinja.
    special: str  # The first is the tokenizer's end-of-sequence token.
    call: str  # Of `forecast`, with `ARGUMENTS`.
    end: str
    call_end: str = ""  # If it is not `end`.
    thought: str = "<think>{}</think>"  # As sampled, so without what the prompt has written.
    thought_after_result: str = ""  # If it is not `thought`.
    answer: str = "{}"
    args: dict = field(default_factory=dict)
    response_template: dict | None = None

    @property
    def must_think(self):
        return self.thought.startswith("{}")

    def tokenizer(self):
        text = self.template
        tokenizer = byte_tokenizer(
            text if "{%" in text else (_TEMPLATES / f"{text}.jinja").read_text(encoding="utf-8")
        )
        first, *others = self.special.split()
        tokenizer.add_special_tokens(
            {"eos_token": first, "bos_token": "<bos>", "extra_special_tokens": others}
        )
        tokenizer.response_template = self.response_template
        return tokenizer

    def chat(self):
        return Chat(self.tokenizer(), self.args)

    def calling(self, thought="Hm."):
        return self.thought.format(thought) + self.call + (self.call_end or self.end)

    def saying(self, text, thought="Hm."):
        reasoning = "" if thought is None else self.thought.format(thought)
        return reasoning + self.answer.format(text) + self.end

    def after_result(self):
        return replace(self, thought=self.thought_after_result or self.thought)


def sampled(tokenizer, text):
    """Ids that spell the text, and that encoding it would not give if it holds `hello`."""
    he, llo, hello = tokenizer.convert_tokens_to_ids(["he", "llo", "hello"])
    ids = tokenizer.encode(text, add_special_tokens=False)
    return tuple(part for token in ids for part in ((he, llo) if token == hello else (token,)))


_QWEN = Family(
    "qwen2_5",
    "<|im_end|> <|im_start|>",
    f'<tool_call>\n{{"name": "forecast", "arguments": {_JSON}}}\n</tool_call>',
    "<|im_end|>",
)
_CODER = replace(
    _QWEN,
    template="qwen3_coder",
    call="<tool_call>\n<function=forecast>\n<parameter=city>\n12\n</parameter>\n"
    "<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>",
)
_GLM = Family(
    "glm4moe",
    "<|endoftext|> [gMASK] <sop> <|system|> <|user|> <|assistant|> <|observation|>",
    "<tool_call>forecast\n<arg_key>city</arg_key>\n<arg_value>12</arg_value>\n"
    "<arg_key>days</arg_key>\n<arg_value>3</arg_value>\n</tool_call>",
    "<|user|>",
    "<|observation|>",
)
_GLM_47 = replace(_GLM, template="glm4_7", call=_GLM.call.replace("\n", ""))
_GPT_OSS = Family(
    "gptoss",
    "<|return|> <|start|> <|end|> <|message|> <|channel|> <|constrain|> <|call|>",
    f" to=functions.forecast<|channel|>commentary json<|message|>{_JSON}",
    "<|return|>",
    "<|call|>",
    thought="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
    answer="<|channel|>final<|message|>{}",
)
_LLAMA = Family(
    "llama3_1",
    "<|eot_id|> <|eom_id|> <|python_tag|> <|start_header_id|> <|end_header_id|>",
    f'{{"name": "forecast", "parameters": {_JSON}}}',
    "<|eot_id|>",
)
_GEMMA = Family(
    "gemma4_v5",
    '<eos> <|turn> <turn|> <|channel> <channel|> <|tool> <tool|> <|think|> <|"|> '
    "<|tool_call> <tool_call|> <|tool_response> <tool_response|>",
    '<|tool_call>call:forecast{city:<|"|>12<|"|>,days:3}<tool_call|>',
    "<turn|>",
    "<|tool_response>",
)
_MISTRAL = Family(
    "mistral_medium_3_5",
    "</s> [INST] [/INST] [THINK] [/THINK] [TOOL_CALLS] [ARGS] [TOOL_RESULTS] [/TOOL_RESULTS]",
    f"[TOOL_CALLS]forecast[ARGS]{_JSON}",
    "</s>",
    thought="[THINK]{}[/THINK]",
)
# TRL has no template for the older Mistral models, which write a list of calls with ids.
_LISTED_CALLS = """{{ tools | tojson if tools }}{% for m in messages %}
{%- if m.tool_calls %}[TOOL_CALLS] [{% for c in m.tool_calls %}
{{- raise_exception('an id has nine characters') if c.id | length != 9 }}
{{- dict(c.function, id=c.id) | tojson }}{{ ', ' if not loop.last }}{% endfor %}]</s>
{%- elif m.role == 'tool' %}[TOOL_RESULTS] {{ m.content }} for {{ m.tool_call_id }}[/TOOL_RESULTS]
{%- elif m.role == 'assistant' %}{{ m.content }}</s>
{%- else %}[INST] {{ m.content }}[/INST]{% endif %}{% endfor %}"""
# A syntax that only its own response template reads.
_INVENTED = """{{ tools | tojson if tools }}{% for m in messages %}<s>{{ m.role }}:
{%- if m.reasoning %}<muse>{{ m.reasoning }}</muse>{% endif %}{{ m.content }}
{%- for c in m.tool_calls or [] %}<run>{{ c.function.name }}
{%- for key, value in c.function.arguments.items() %};{{ key }}={{ value }}{% endfor %}</run>
{%- endfor %}</s>{% endfor %}{{ '<s>assistant:' if add_generation_prompt }}"""
_INVENTED_READER = {
    "start_anchor": "<s>assistant:",
    "fields": {
        "reasoning": {"open": "<muse>", "close": "</muse>"},
        "content": {"close": "</s>"},
        "tool_calls": {
            "open_pattern": r"<run>(?P<name>\w+);",
            "close_pattern": "</run>",
            "repeats": True,
            "content": "kv-lines",
            "content_args": {"line_sep": ";", "kv_sep": "="},
            "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
        },
    },
}
_CHANNEL = "<|channel>thought\n{}<channel|>"
_OPENED, _OFF = "{}</think>", {"enable_thinking": False}

FAMILIES = {
    "SmolLM2": replace(_QWEN, template="smollm2"),
    "Qwen2.5": _QWEN,
    "Qwen3": replace(_QWEN, template="qwen3"),
    "Qwen3, not thinking": replace(_QWEN, template="qwen3", args=_OFF),
    "Qwen3 Thinking": replace(_QWEN, template="qwen3_thinking_2507", thought=_OPENED),
    "Qwen3-Coder": _CODER,
    "Qwen3.5": replace(_CODER, template="qwen3_5_think", thought=_OPENED),
    "Qwen3.5, not thinking": replace(_CODER, template="qwen3_5_nothink"),
    "GLM-4.5": _GLM,
    "GLM-4.7": replace(_GLM_47, thought=_OPENED),
    "GLM-4.7, not thinking": replace(_GLM_47, args=_OFF),
    "gpt-oss": _GPT_OSS,
    "Llama 3": replace(_LLAMA, template="llama3", call=_QWEN.call),
    "Llama 3.1": _LLAMA,
    "Llama 3.2": replace(_LLAMA, template="llama3_2"),
    "Gemma 3": Family("gemma3", "<eos> <start_of_turn> <end_of_turn>", _QWEN.call, "<end_of_turn>"),
    "Gemma 4": replace(
        _GEMMA,
        thought=_CHANNEL,
        thought_after_result="{}<channel|>",
        args={"enable_thinking": True},
    ),
    "Gemma 4, not thinking": replace(_GEMMA, template="gemma4_v10", thought_after_result=_CHANNEL),
    "Mistral v0.2": Family("mistral", "</s>", _QWEN.call, "</s>", thought=" <think>{}</think>"),
    "Mistral v0.3": Family(
        _LISTED_CALLS,
        _MISTRAL.special,
        f'[TOOL_CALLS] [{{"name": "forecast", "arguments": {_JSON}, "id": "call00000"}}]',
        "</s>",
    ),
    "Mistral Medium 3.5": _MISTRAL,
    "invented": Family(
        _INVENTED,
        "</s> <run> </run> <muse> </muse>",
        "<run>forecast;city=12;days=3</run>",
        "</s>",
        thought="<muse>{}</muse>",
        response_template=_INVENTED_READER,
    ),
}
UNREADABLE = replace(FAMILIES["invented"], response_template=None)
