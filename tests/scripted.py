"""Episodes whose replies are chosen by the test."""

import itertools
from functools import partial

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from agent_trainer.parts.task import Task, open_tasks
from agent_trainer.rollout.agents import ModelAgent
from agent_trainer.rollout.chat import Chat
from agent_trainer.sampler.interface import Completion
from tests.helpers import wait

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


def play(config, replies=(GOOD,), tokenizer=None, then=lambda source: source.group(0)):
    """What `then` makes of the task's source, and the requests that the sampler got."""
    chat = Chat(tokenizer or byte_tokenizer())
    sampler = ScriptedSampler(chat, replies)

    async def main():
        async with open_tasks(config) as [task]:
            return await then(task.source(partial(ModelAgent, sampler, chat, config.rollout, 1.0)))

    return wait(main()), sampler.requests


def script_runs(monkeypatch, reply):
    """In whole runs, local models then say `reply(prompt, seed)`. All else is real."""

    def model_agent(task, pool, chat, evaluation=False):
        class Sampler:
            async def generate(self, request):
                ids = chat.written_reply(reply(chat.decode(request.prompt_ids), request.seed)).ids
                return Completion(ids, None, (pool.version,) * len(ids), "stop")

        return partial(ModelAgent, Sampler(), chat, task.own.rollout, 1.0)

    monkeypatch.setattr(Task, "model_agent", model_agent)
