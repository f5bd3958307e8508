"""The native engine: continuous batching on a transformers model, each prefix computed once."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import torch

from agent_trainer.config.schema import SamplerConfig
from agent_trainer.model.grammar import Matcher
from agent_trainer.model.loading import CausalLM, head_logits
from agent_trainer.model.mixing import hidden_states, recurrent_layers
from agent_trainer.sampler.decoding import DecodingPass, Seats
from agent_trainer.sampler.drafting import Drafter, Guess, PassCost, as_text
from agent_trainer.sampler.drawing import OpenReply, constrain, draw
from agent_trainer.sampler.interface import Completion, Request
from agent_trainer.sampler.kv_cache import KVCache
from agent_trainer.sampler.prefill import prefill
from agent_trainer.sampler.states import RowStates
from agent_trainer.trajectory import Ids

_PASSES_PER_CALL = 16  # The longest that a new request waits for a place in the batch.


@dataclass(slots=True)
class _Row:
    """Replies that are the same so far. They share one row of the batch until they diverge."""

    path: list[int]  # Cache slots of all tokens but the last.
    text: str  # Its tokens, as the drafter takes them.
    replies: list[OpenReply]
    guess: Guess | None = None
    draft: Ids = ()  # What the next pass checks after the last token.

    @property
    def inputs(self) -> Ids:
        return ord(self.text[-1]), *self.draft

    @property
    def room_for_a_draft(self) -> int:
        """The longest draft that the row can use.

        It is 0 under a grammar, whose mask is known for the next token only.
        """
        if self.replies[0].matcher:
            return 0
        return max(reply.request.max_tokens - len(reply.ids) for reply in self.replies) - 1


class NativeEngine:
    def __init__(self, model: CausalLM, config: SamplerConfig) -> None:
        self._model, self._config, self._cost = model, config, PassCost.of(model)
        self._device, self._is_recurrent = model.device, bool(recurrent_layers(model))
        # A recurrent layer's state cannot be taken back to where a draft went wrong.
        self._draft_tokens = 0 if self._is_recurrent else config.longest_draft
        self._waiting: list[OpenReply] = []
        self._rows: list[_Row] = []
        self.reset(version=0)

    def reset(self, version: int) -> None:
        """Forget all keys and values, as new weights require. Replies in progress go on."""
        self._version = version
        self._waiting = self._running() + self._waiting
        self._rows = []
        self._cache = KVCache(self._config.cache_mb * 2**20)
        self._seats: Seats | None = None
        self._states = RowStates([])
        self._drafter = Drafter(self._draft_tokens, self._cost)  # A resumed run has a new one too.
        self._passes_since_admission = 0

    def cancel(self, tickets: Collection[int]) -> None:
        self._waiting = [reply for reply in self._waiting if reply.ticket not in tickets]
        for reply in self._running():
            if reply.ticket in tickets:  # Its next token is its last.
                reply.request = replace(reply.request, max_tokens=0)

    @torch.inference_mode()
    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        """Take new requests, and decode until a reply ends or a few passes are over."""
        # Sorted, so that the order of arrival changes nothing and like prompts enter together.
        self._waiting += [
            OpenReply(t, r) for t, r in sorted(requests.items(), key=lambda item: item[1])
        ]
        for _ in range(_PASSES_PER_CALL):
            self._admit()
            if not self._rows:
                break
            if finished := self._decode():
                return {reply.ticket: reply.completion() for reply in finished}
        return {}

    def _running(self) -> list[OpenReply]:
        return [reply for row in self._rows for reply in row.replies]

    def _admit(self) -> None:
        if not self._waiting:
            return
        running = len(self._running())
        count = min(len(self._waiting), self._config.max_batch_replies - running)
        # Admission takes a pass of its own, so a few late requests wait a little for more.
        if not count or (4 * count < running and self._passes_since_admission < _PASSES_PER_CALL):
            return
        alike: dict[tuple[Ids, object], list[OpenReply]] = defaultdict(list)
        for reply in self._waiting[:count]:
            alike[reply.request.prompt_ids + tuple(reply.ids), reply.transforms].append(reply)
        del self._waiting[:count]
        self._passes_since_admission = 0
        self._drafter.wake()
        self._add_rows([(context, replies) for (context, _), replies in alike.items()])

    def _add_rows(self, new: list[tuple[Ids, list[OpenReply]]]) -> None:
        cache, old_paths = self._cache, [row.path for row in self._rows]
        for index, path in enumerate(old_paths):
            self._states.save(index, cache.states, path[-1])
        if cache.trim(old_paths):  # The slots that idle seats remember may get other tokens.
            self._seats = None
        paths = prefill(self._model, cache, [ids[:-1] for ids, _ in new], self._is_recurrent)
        if self._seats and not self._seats.suits(old_paths + paths):
            self._seats = None
        order = self._seats.order(paths, len(old_paths)) if self._seats else range(len(paths))
        self._rows += [_Row(paths[n], as_text(new[n][0]), new[n][1]) for n in order]
        if self._is_recurrent:
            ends = (cache.states.get(row.path[-1]) if row.path else {} for row in self._rows)
            self._states = RowStates(list(ends))

    def _decode(self) -> list[OpenReply]:
        """One forward pass, which gives each reply a token or more. Returns those that ended."""
        self._draft()
        rows, model, replies, device = self._rows, self._model, self._running(), self._device
        paths, counts = [row.path for row in rows], [1 + len(row.draft) for row in rows]
        if self._seats is None or not self._seats.has_room(paths):
            self._seats = None  # First, so that two are never held.
            self._seats = Seats(self._cache, paths, len(replies), 1 + self._draft_tokens)
        slots = self._cache.reserve(sum(counts))
        mixing = DecodingPass(self._cache, self._seats, self._states, paths, counts, slots, device)
        ids = torch.tensor([token for row in rows for token in row.inputs], device=device)
        hidden = hidden_states(model.base_model, ids[:, None], mixing.positions_N[:, None], mixing)
        self._regroup(self._verify(head_logits(model, hidden[:, 0])), slots)
        self._passes_since_admission += 1
        return [reply for reply in replies if reply.done]

    def _draft(self) -> None:
        rows, keys = self._rows, max(len(row.path) for row in self._rows)
        if guesses := self._drafter.guesses([row.text for row in rows], keys):
            lengths = self._drafter.lengths(guesses, [row.room_for_a_draft for row in rows], keys)
            for row, guess, length in zip(rows, guesses, lengths, strict=True):
                row.guess, row.draft = guess, tuple(map(ord, guess.text[:length]))

    def _verify(self, logits_NV: torch.Tensor) -> list[dict[str, list[OpenReply]]]:
        """Draws at every position. Returns each row's replies, by the tokens that they kept."""
        temperatures: list[float] = []
        sources: list[int] = []
        points: list[float] = []
        matchers: dict[int, Matcher] = {}
        for row in self._rows:
            start, count = len(temperatures), 1 + len(row.draft)
            temperatures += [row.replies[0].request.temperature] * count
            if matcher := row.replies[0].matcher:
                matchers[start] = matcher
            for reply in row.replies:
                sources += range(start, start + count)
                points += reply.points(count)
        tokens, logprobs = draw(constrain(logits_NV, matchers), temperatures, sources, points)
        branches: list[dict[str, list[OpenReply]]] = []
        start = 0
        for row in self._rows:
            branches.append({})
            for reply in row.replies:
                own = slice(start, start := start + 1 + len(row.draft))
                kept = reply.follow(row.draft, tokens[own], logprobs[own], self._version)
                branches[-1].setdefault(as_text(reply.ids[-kept:]), []).append(reply)
        return branches

    def _regroup(self, branches: list[dict[str, list[OpenReply]]], slots: list[int]) -> None:
        """Split rows whose replies diverged and drop ended ones, moving as few as possible."""
        heirs: list[tuple[int, _Row]] = []
        start = 0
        for index, (row, by_tokens) in enumerate(zip(self._rows, branches, strict=True)):
            known, own = len(row.path), slots[start : (start := start + 1 + len(row.draft))]
            self._cache.adopt(row.path, row.inputs[: max(map(len, by_tokens))], own)
            # The longest branch gets the row's own list, which its seat holds.
            for n, added in enumerate(sorted(by_tokens, key=len, reverse=True)):
                path = row.path[: known + len(added)] if n else row.path
                heir = _Row(path, row.text + added, by_tokens[added])
                if row.guess:
                    self._drafter.learn(row.guess, added)
                self._release_ended(heir, index)
                if heir.replies:
                    heirs.append((index, heir))
        placed: dict[int, tuple[int, _Row]] = {}
        moving = []
        for index, row in heirs:
            if index < len(heirs) and index not in placed:
                placed[index] = index, row
            else:
                moving.append((index, row))
        vacant = [index for index in range(len(heirs)) if index not in placed]
        placed.update(zip(vacant, moving, strict=True))
        self._states.reorder([placed[index][0] for index in range(len(heirs))])
        self._rows = [placed[index][1] for index in range(len(heirs))]

    def _release_ended(self, row: _Row, index: int) -> None:
        """Takes ended replies out of a row. Their cache stays, for the episode's next prompt."""
        if ended := [reply for reply in row.replies if reply.done]:
            row.replies = [reply for reply in row.replies if not reply.done]
            self._states.save(index, self._cache.states, row.path[-1])
            self._cache.touch(row.path)
            self._drafter.remember(row.text, len(ended[0].ids))
