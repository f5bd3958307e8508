"""Converts a group that Atropos posts to episodes. Each run of trained tokens is a turn."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, StrictInt

from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.gateway.atropos.provenance import Provenance
from agent_trainer.gateway.generation import Generator
from agent_trainer.gateway.options import NEUTRAL
from agent_trainer.gateway.refusal import Body, Items, Refusal, parse
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import UNPARSED, Episode, Ids, Turn

Number = Annotated[float, Field(ge=-1e30, le=1e30)]
# An untrained token may have NaN or null. Trained tokens are checked once the masks are read.
PerToken = Items[Items[Annotated[float, Field(allow_inf_nan=True)] | None] | None]

_NO_LOSS = -100
_PER_TOKEN = ("masks", "inference_logprobs", "advantages", "ref_logprobs")
_UNSUPPORTED = ("images", "distill_token_ids", "distill_logprobs")
_NOT_SAMPLING = ("max_tokens", "max_new_tokens", "max_completion_tokens", "stop", "n", "seed")


class ScoredGroup(Body):
    tokens: Items[Items[StrictInt]] = Field(min_length=1, max_length=1024)
    masks: Items[Items[StrictInt]]
    scores: Items[Number]
    inference_logprobs: PerToken = Field([])
    advantages: PerToken = Field([])
    ref_logprobs: PerToken = Field([])
    messages: list[Any] = Field([])
    overrides: Items[dict[str, Any] | None] = Field([])
    group_overrides: dict[str, Any] = Field({})
    generation_params: dict[str, Any] = Field({})
    env_id: int | None = None


def parse_group(data: Any) -> ScoredGroup:
    if isinstance(data, dict):  # An absent value comes as null, [] or {}.
        data = {key: value for key, value in data.items() if value not in (None, [], {})}
        for name in _UNSUPPORTED:
            if any(data[name] if isinstance(data.get(name), list) else [data.get(name)]):
                raise Refusal(400, f"{name} cannot be trained on here: leave it out")
    return parse(ScoredGroup, data)


def undoubled(ids: Sequence[int], stop_ids: Ids) -> list[int]:
    """The indices of `ids` to keep, leaving out each end token that repeats the one before it.

    Atropos's client adds an end token after the one that was sampled.
    """
    return [n for n, i in enumerate(ids) if not (n and i in stop_ids and ids[n - 1] == i)]


@dataclass(frozen=True)
class GroupReader:
    generator: Generator
    provenance: Provenance
    limits: EpisodeConfig
    temperature: float

    def episodes(self, group: ScoredGroup) -> list[Episode]:
        """Checks the group and returns an episode for each sequence. The queue sets their ids."""
        self._check_shapes(group)
        self._check_tokenizer(group)
        all_turns = [self._turns(group, index) for index in range(len(group.tokens))]
        problem = f"{derive_seed(*all_turns[0][0].prompt_ids):016x}"
        return [Episode("", problem, turns, "terminated") for turns in all_turns]

    def _check_shapes(self, group: ScoredGroup) -> None:
        count, most = len(group.tokens), self.limits.max_context_tokens
        for name in ("scores", "overrides", *_PER_TOKEN):
            if (given := len(getattr(group, name))) not in (0, count):
                raise Refusal(400, f"{name} has {given} entries, and tokens {count}: send one each")
        for index, tokens in enumerate(group.tokens):
            if not 2 <= len(tokens) <= most:
                raise Refusal(
                    400,
                    f"tokens[{index}] has {len(tokens)} ids: send from 2 to {most}, "
                    "which is rollout.max_context_tokens",
                )
            self.generator.check(tuple(tokens), f"tokens[{index}]")
            for name in _PER_TOKEN:
                own = _row(group, name, index)
                if (own or name == "masks") and len(own) != len(tokens):
                    raise Refusal(
                        400,
                        f"{name}[{index}] has {len(own)} entries, and tokens[{index}] "
                        f"{len(tokens)}: send one for each token, not shifted",
                    )
            if any(m not in (_NO_LOSS, t) for m, t in zip(group.masks[index], tokens, strict=True)):
                raise Refusal(
                    400,
                    f"masks[{index}] must hold -100 or the token's own id: not 0/1, not shifted",
                )

    def _check_tokenizer(self, group: ScoredGroup) -> None:
        """Refuses tokens that do not decode to the messages' words, a sign of another tokenizer."""
        if not (sent := _words(" ".join(_texts(group.messages)))):
            return
        spelt = _words(" ".join(self.generator.chat.decode(tuple(ids)) for ids in group.tokens))
        if len(sent & spelt) < min(len(sent), max(1, len(spelt))) / 2:
            raise Refusal(
                400,
                "the tokens do not spell the messages, so they come from another tokenizer: "
                "set the environment's tokenizer_name to the model that is trained",
            )

    def _turns(self, group: ScoredGroup, index: int) -> tuple[Turn, ...]:
        chat, masks = self.generator.chat, group.masks[index]
        single = set(undoubled(group.tokens[index], chat.stop_ids))
        places = [n for n, mask in enumerate(masks) if n in single or mask != _NO_LOSS]
        zeroed = self._check_overrides(group, index)
        turns: list[Turn] = []
        ids: Ids = ()
        text = ""
        # Nothing comes before the first token, so it cannot be trained.
        for trained, run in itertools.groupby(places, lambda n: n > 0 and masks[n] != _NO_LOSS):
            tokens, logprobs, advantages, reference = _take(group, index, list(run))
            if trained and len(turns) == self.limits.max_turns:
                raise Refusal(
                    400, f"masks[{index}] has over {len(turns)} replies: raise rollout.max_turns"
                )
            if trained:
                _check_finite(index, logprobs, advantages, reference)
                turn = self._turn(text, ids, tokens, _sampled(logprobs, index))
                advantages = (0.0,) * len(tokens) if zeroed else advantages
                turns.append(replace(turn, advantages=advantages, reference_logprobs=reference))
            ids, text = ids + tokens, text + chat.decode(tokens)
        # A sequence with no trained token still gets a turn, so its score counts in the baseline.
        *turns, last = turns or [Turn(text, "", ids, action=UNPARSED)]
        return (*turns, replace(last, reward_breakdown={"env": group.scores[index]}))

    def _turn(self, text: str, prompt: Ids, reply: Ids, logprobs: tuple[float, ...] | None) -> Turn:
        output = self.generator.chat.sampled_reply(reply)[0]
        turn = Turn(text, output, prompt, reply, logprobs, action=UNPARSED)
        if (origin := self.provenance.find(prompt, reply, logprobs)) is None:
            return turn
        # Without log-probs, a match with a greedy reply may be an evaluation's, with equal tokens.
        if logprobs or origin.temperature:
            self._check_temperature(origin.temperature)
        if origin.temperature:  # Without log-probs, a stale reply gets no importance weights.
            turn = replace(turn, logprobs=logprobs or origin.logprobs or None)
        return replace(turn, versions=origin.versions, finish_reason=origin.finish_reason)

    def _check_overrides(self, group: ScoredGroup, index: int) -> bool:
        """Refuses unsupported overrides. Returns whether `set_advantage_to_zero` is set."""
        given = (
            group.generation_params
            | group.group_overrides
            | (_row(group, "overrides", index) or {})
        )
        for name, value in given.items():
            if name == "temperature" and value is not None:
                self._check_temperature(value)
            elif name == "group_size" and value not in (None, len(group.tokens)):
                raise Refusal(
                    400,
                    f"group_size is {value}, but the group has {len(group.tokens)} sequences: "
                    "correct it, or leave it out",
                )
            elif name not in ("group_size", "set_advantage_to_zero", *_NOT_SAMPLING) and (
                value and value not in NEUTRAL.get(name, ())
            ):
                raise Refusal(400, f"the override {name}={value} is not supported: leave it out")
        return bool(given.get("set_advantage_to_zero"))

    def _check_temperature(self, value: Any) -> None:
        if value != self.temperature:
            raise Refusal(
                400,
                f"the group was sampled at temperature {value}, and the learner scores it at "
                f"{self.temperature}: change the environment's, or rollout.temperature",
            )


def _row(group: ScoredGroup, name: str, index: int) -> Any:
    rows = getattr(group, name)
    return (rows[index] if rows else None) or ()


def _take(group: ScoredGroup, index: int, places: list[int]) -> list[Any]:
    rows = (_row(group, name, index) for name in ("tokens", *_PER_TOKEN[1:]))
    return [tuple(row[n] for n in places) if row else None for row in rows]


def _check_finite(index: int, *rows: tuple[float | None, ...] | None) -> None:
    for name, row in zip(_PER_TOKEN[1:], rows, strict=True):
        if not all(value is not None and abs(value) <= 1e30 for value in row or ()):
            raise Refusal(
                400,
                f"{name}[{index}] is not a finite number at a trained token: correct it, or mask "
                "that token with -100",
            )


def _sampled(logprobs: tuple[float, ...] | None, index: int) -> tuple[float, ...] | None:
    """The checked log-probs, or None if they are absent or all 1.0, Atropos's placeholder."""
    if not logprobs or set(logprobs) == {1.0}:
        return None
    if max(logprobs) > 1e-3:
        raise Refusal(
            400,
            f"inference_logprobs[{index}] is positive at a trained token: line it up with masks",
        )
    return logprobs


def _texts(messages: Any) -> Iterator[str]:
    if isinstance(messages, str):
        yield messages
    elif isinstance(messages, dict):
        yield from _texts(messages.get("content") or messages.get("text"))
    elif isinstance(messages, list):
        for message in messages:
            yield from _texts(message)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
