"""A reply as blocks of reasoning, text and calls, which is how Responses and Messages carry it."""

import json
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal

from agent_trainer.chat.formats import ReplyFormat
from agent_trainer.chat.messages import parsed_json, with_calls
from agent_trainer.chat.reply import Reply
from agent_trainer.gateway.calls import Answer

Kind = Literal["reasoning", "text", "call"]
Stage = Literal["start", "delta", "stop"]


@dataclass
class Block:
    kind: Kind
    text: str = ""  # For a tool call, its arguments as a JSON object.
    name: str = ""  # For a tool call, the tool's name.
    id: str = field(default_factory=lambda: secrets.token_hex(12))


@dataclass(frozen=True)
class Change:
    stage: Stage
    index: int
    block: Block  # As it is after the change.
    added: str = ""


class Blocks:
    """One reply. Once `changes` has been read to its end, `blocks` and `reply` are complete."""

    def __init__(self, answer: Answer, form: ReplyFormat, tools: list[Any]) -> None:
        self._answer, self._form, self._tools = answer, form, tools or None
        self.blocks: list[Block] = []
        self.reply = Reply()

    async def changes(self) -> AsyncIterator[Change]:
        """Yields the changes as the reply grows. If it may call tools, they come once it ends."""
        async with aclosing(self._answer.growing):
            async for replies in self._answer.growing:
                [self.reply] = replies
                if self.reply.finish_reason or not self._tools:
                    for change in self._catch_up():
                        yield change
        yield Change("stop", len(self.blocks) - 1, self.blocks[-1])

    async def complete(self) -> None:
        async for _ in self.changes():
            pass

    def _catch_up(self) -> Iterator[Change]:
        for index, now in enumerate(self._present()):
            if index == len(self.blocks):
                if index:
                    yield Change("stop", index - 1, self.blocks[-1])
                self.blocks.append(Block(now.kind, name=now.name))
                yield Change("start", index, self.blocks[index])
            block = self.blocks[index]
            if added := now.text[len(block.text) :]:
                block.text += added
                yield Change("delta", index, block, added)

    def _present(self) -> list[Block]:
        reply, form, prompt = self.reply, self._form, self._answer.prompt
        if not reply.ids:  # The gateway wrote this text, and the model did not.
            return [Block("text", reply.text)]
        ended = bool(reply.finish_reason)
        reading = form.read(reply.text, prompt, self._tools, ended)
        thought, text = form.parts(reading.content, prompt, ended)
        calls = [Block("call", str(call.arguments), call.name) for call in reading.calls]
        if not all(isinstance(parsed_json(call.text), dict) for call in calls):
            # Both protocols need arguments to be a JSON object, so these calls stay as text.
            text, calls = with_calls(text, reading.calls), []
        blocks = [Block("reasoning", thought)] if thought else []
        if text or (ended and not calls):
            blocks.append(Block("text", text))
        return blocks + calls


def named_event(data: dict[str, Any]) -> str:
    return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n"
