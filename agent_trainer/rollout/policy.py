"""`Policy`, the model as a rollout sees it. It records each reply as a turn."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from agent_trainer.chat.constraints import Constraint
from agent_trainer.chat.formats import ReplyFormat
from agent_trainer.chat.messages import Message, read_messages
from agent_trainer.chat.renderer import PromptError
from agent_trainer.chat.tool_schemas import tool_schema
from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.errors import UserError
from agent_trainer.plain import plain
from agent_trainer.rollout.branch import Past
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import UNPARSED, EndReason, Ids, Turn
from agent_trainer.user_code.faults import HookError

Messages = str | Sequence[Mapping[str, Any]]
Tools = Sequence[Callable[..., Any] | Mapping[str, Any]]

FILLER = "(a reply)"


class LimitReached(Exception):
    """`Policy.chat` cannot reply: the prompt is too long, or the episode has had all its turns.

    A rollout may catch it, to shorten its messages or to score what it has. `reason` is
    `context_full` or `max_turns`.
    """

    def __init__(self, reason: EndReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Question:
    """One call of `chat`, with its arguments checked."""

    messages: list[Message]
    tools: list[dict[str, Any]]
    stops: tuple[str, ...]
    max_tokens: int
    seed: int
    constraint: Constraint | None = None


@dataclass(frozen=True)
class Endpoint:
    """Where an SDK reaches a `Policy`, as `Policy.serve` gives it.

    `base_url` and `api_key` suit the clients of both OpenAI and Anthropic.
    """

    base_url: str
    api_key: str


class Policy:
    """The model, for the length of one episode. Each reply is recorded and trained on.

        reply = await policy.chat([{"role": "user", "content": "What is 17 * 23?"}])
        print(reply["content"])

    The caller keeps the list of messages and may build it in any way. Where a message repeats an
    earlier reply, the prompt gets the very tokens that were sampled. Nothing else in a prompt is
    trained on. `turns` lists the turns so far.
    """

    def __init__(self, limits: EpisodeConfig, seed: int) -> None:
        self._limits, self._seed = limits, seed
        self._turns: dict[object, Turn] = {}  # A streamed reply keeps its key as it grows.
        self._asked = 0
        self._format = ReplyFormat()
        self._serve: Callable[[Any], AbstractAsyncContextManager[Endpoint]] | None = None
        self._past: Past | None = None  # If the episode is played from a branch.
        # The runner sets the next two, and reads the third.
        self._sampling: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext
        self._edit: Callable[[list[dict[str, Any]]], Messages] | None = None
        self._fault: Exception | None = None  # A sampler's error, which a rollout must not hide.

    @property
    def turns(self) -> list[Turn]:
        """The turns so far, in the order in which their replies came."""
        return list(self._turns.values())

    async def chat(
        self,
        messages: Messages,
        tools: Tools = (),
        *,
        stop: str | Sequence[str] = (),
        max_tokens: int | None = None,
        role: str | None = None,
        schema: Mapping[str, Any] | None = None,
        tool_choice: str = "auto",
    ) -> dict[str, Any]:
        """Samples the next reply, and returns it as an assistant's message in OpenAI's form.

        `messages` are OpenAI-style dicts, or one user's text. `tools` are functions or their
        schemas; calls to them come back under `tool_calls`, for the caller to make. The reply ends
        before any string in `stop`, or after `max_tokens`, which cannot be more than
        `rollout.max_reply_tokens`. `role` names the speaker, for `Outcome.role_rewards`. Whatever
        markers the model has for its reasoning, `content` holds that inside `<think>` tags.

        With a JSON `schema`, a reply that is not cut off fits it, or calls a tool. `tool_choice`
        is `auto`, `none`, `required`, or the name of the one tool to call.

        Raises `LimitReached` at the task's limit on turns or on context.
        """
        self._check_turns(1)
        if max_tokens is not None and max_tokens < 1:
            raise ValueError(f"max_tokens must be 1 or more, not {max_tokens}")
        schemas = list(map(tool_schema, tools))
        try:
            constraint = Constraint.of(schema, schemas, tool_choice)
        except PromptError as error:
            raise ValueError(str(error)) from error
        question = Question(
            self._read(messages),
            schemas,
            tuple(filter(None, [stop] if isinstance(stop, str) else stop)),
            min(max_tokens or self._limits.max_reply_tokens, self._limits.max_reply_tokens),
            derive_seed(self._seed),
            constraint,
        )
        before, self._seed, self._asked = self._seed, question.seed, self._asked + 1
        try:
            key, text = await self._answer(question)
        except LimitReached:  # A shorter prompt gets the same seed, unless others took later ones.
            self._asked -= 1
            self._seed = before if self._seed == question.seed else self._seed
            raise
        except PromptError as error:
            raise _unusable(error) from error
        except HookError:  # A branch differs from its record, which fails only this episode.
            raise
        except Exception as error:
            self._fault = error
            raise
        if role is not None:
            self._turns[key] = replace(self._turns[key], role=str(role))
        readable = schemas if schemas and tool_choice != "none" else None
        return self._as_message(key, text, readable, is_constrained=constraint is not None)

    def serve(self) -> AbstractAsyncContextManager[Endpoint]:
        """Serves this policy on loopback, for an agent that is written with an SDK.

            async with policy.serve() as endpoint:
                client = openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)

        Each call is a turn of this episode, as one of `chat` is. The server shares the rollout's
        event loop, so use an async client, or call a blocking one through `asyncio.to_thread`.
        """
        if self._past:
            raise UserError(
                "a rollout that uses policy.serve() cannot be replayed or forked: call policy.chat"
            )
        if self._serve is None:
            raise UserError(
                "policy.serve() needs the run's own model on this machine: use sampler=native or "
                "sampler=vllm, or call policy.chat"
            )
        return self._serve(self)

    def write(self, messages: Messages, reply: str, tools: Tools = ()) -> None:
        """Records a reply that the caller wrote, as a turn for the warm start to imitate."""
        try:
            turn = self._written(self._read(messages), list(map(tool_schema, tools)), reply)
        except PromptError as error:
            raise _unusable(error) from error
        self._turns[object()] = turn

    def prompt_ids(self, messages: Messages, tools: Tools = ()) -> Ids:
        """The token ids of the prompt for these messages. A model behind an API has none."""
        return ()

    def annotate(self, **fields: Any) -> None:
        """Sets fields of the latest `Turn`, such as `action`, `info` or `failure_cause`."""
        if "info" in fields:
            fields["info"] = plain(fields["info"])
        if fields.get("advantages") is not None:
            fields["advantages"] = tuple(map(float, fields["advantages"]))
            if (given := len(fields["advantages"])) != (tokens := len(self.turns[-1].reply_ids)):
                raise ValueError(f"the reply has {tokens} tokens, but got {given} advantages")
        self._set(**fields)

    def _set(self, **fields: Any) -> None:
        """As `annotate`, for values that a trajectory file can already hold."""
        key = next(reversed(self._turns))
        self._turns[key] = Turn(**vars(self._turns[key]) | fields)  # Quicker than `replace`.

    def _as_message(
        self, key: object, text: str, tools: list[Any] | None, is_constrained: bool
    ) -> dict[str, Any]:
        """Reads the reply of a turn. Its tool calls are its action, and a malformed one is None."""
        prompt = self._turns[key].prompt
        reading = self._format.read(text, prompt, tools)
        if is_constrained:
            reading = replace(reading, content=self._format.parts(reading.content, prompt)[1])
        message = reading.message()
        calls = [call["function"] for call in message.get("tool_calls", ())]
        if calls or reading.has_malformed_call:
            written = "\n".join(f"{call['name']}({call['arguments']})" for call in calls)
            self._turns[key] = replace(self._turns[key], action=written or None)
        return message

    def _check_turns(self, wanted: int) -> None:
        if self._asked + wanted > (most := self._limits.max_turns):
            raise LimitReached("max_turns", f"it has had {most} turns: raise rollout.max_turns")

    def _reasoning_is_off(self) -> bool:
        """Whether the latest turn's prompt closed the reasoning block for the model."""
        return self._format.reasoning.is_off_after(self._turns[next(reversed(self._turns))].prompt)

    def _keep_verbatim(self, reply: str) -> None:
        """Makes later prompts hold this reply as it is, so that no template can rewrite it."""

    def _read(self, messages: Messages) -> list[Message]:
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return read_messages(self._edit(list(map(dict, messages))) if self._edit else messages)

    async def _answer(self, question: Question) -> tuple[object, str]:
        """Records a turn, and returns its key and text. With no model, the text is `FILLER`."""
        self._turns[key := object()] = self._written(question.messages, question.tools, FILLER)
        return key, FILLER

    def _written(self, messages: list[Message], tools: list[Any], reply: str) -> Turn:
        return Turn(messages[-1].text, reply, action=UNPARSED)


def _unusable(error: PromptError) -> HookError:
    """A prompt error as a `HookError`, so that it fails one episode and not the run."""
    return HookError(f"its text cannot be made into a prompt: {error}")
