"""Episodes whose replies are chosen by the test."""

import itertools
from types import SimpleNamespace

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from agent_trainer.chat.template import Chat
from agent_trainer.config.python_call import command_of
from agent_trainer.pause import run_until_stopped
from agent_trainer.rollout.model import Model
from agent_trainer.sampler.interface import Completion
from agent_trainer.session import Session
from tests.helpers import ROWS, SMALL_BASE

GOOD = "<think>hm</think><answer>a</answer>"

# Jinja drops one newline from the end of a template.
TEMPLATES = {
    "tagged": "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "<s>assistant\n\n",
    "drops thinking": (
        "{% for m in messages %}<s>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}</s>\n"
        "{% endfor %}<s>assistant\n"
        "{% if enable_thinking is false %}<think></think>{% endif %}"
    ),
    "no system role": (
        "<bos>{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system') }}"
        "{% endif %}<s>{{ m.role }}\n{{ m.content | trim }}<eot>\n{% endfor %}<s>assistant\n\n"
    ),
    "brackets": (
        "<bos>{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content }}</s>"
        "{% else %}[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}"
    ),
}


def byte_tokenizer(template="tagged"):
    """One token a byte, and `he`, `ll`, `llo` and `hello`."""
    merges = [("h", "e"), ("l", "l"), ("ll", "o"), ("he", "llo")]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<bos>", "<s>", "</s>", "<eot>"])
    text = TEMPLATES.get(template, template)
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", chat_template=text)


class ScriptedSampler:
    """A reply is text, which then ends properly, or exactly the ids to give."""

    def __init__(self, chat, replies):
        self._chat, self._replies, self.requests = chat, itertools.cycle(replies), []

    async def generate(self, request):
        self.requests.append(request)
        reply = next(self._replies)
        ids = self._chat.written_reply(reply).ids if isinstance(reply, str) else tuple(reply)
        finish = "stop" if ids[-1] in request.stop_ids else "length"
        return Completion(ids, (-1.0,) * len(ids), (0,) * len(ids), finish)


def play(config, replies=(GOOD,), tokenizer=None, then=lambda source: source.group(0), chat=None):
    """What `then` makes of the task's source, and the requests that the sampler got."""
    chat = chat or Chat(tokenizer or byte_tokenizer())
    sampler = ScriptedSampler(chat, replies)

    async def main():
        async with Session.open(config) as session:
            session.model.chat = chat
            session.model.pool = SimpleNamespace(route=lambda *_: sampler, version=0)
            return await then(*session.sources)

    return run_until_stopped(main), sampler.requests


def script_runs(monkeypatch, reply):
    """In whole runs, local models then say `reply(prompt, seed)`. All else is real."""

    def scripted(model, seed, evaluation):
        async def generate(request):
            chat = model.chat
            ids = chat.written_reply(reply(chat.decode(request.prompt_ids), request.seed)).ids
            return Completion(ids, None, (model.pool.version,) * len(ids), "stop")

        return SimpleNamespace(generate=generate)

    monkeypatch.setattr(Model, "_sampler", scripted)


def play_rows(replies, *overrides, then=lambda source: source.group(0), **arguments):
    """As `play`, for the arguments of `agent_trainer.train`. It returns only the first result."""
    arguments = {"dataset": ROWS, **arguments}
    config = command_of("train", [*SMALL_BASE, *overrides], arguments).config()
    return play(config, replies, then=then)[0]
