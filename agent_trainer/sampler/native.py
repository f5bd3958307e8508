"""The native engine: continuous batching on a transformers model, each prefix computed once."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from agent_trainer.config.schema import SamplerConfig
from agent_trainer.model.loading import CausalLM, head_logits
from agent_trainer.model.mixing import hidden_states, recurrent_layers
from agent_trainer.sampler.decoding import Decoding
from agent_trainer.sampler.drawing import Draft, draw
from agent_trainer.sampler.interface import Completion, Request
from agent_trainer.sampler.kv_cache import SCRATCH, KVCache
from agent_trainer.sampler.prefill import prefill
from agent_trainer.sampler.states import stacked
from agent_trainer.trajectory import Ids

_STEPS_PER_CALL = 16  # The longest that a new request waits for a place in the batch.
_SPARE_COLUMNS = 64


@dataclass
class _Row:
    """Replies that are the same so far. They share one row of the batch until they part."""

    path: list[int]  # Cache slots of all tokens but the last.
    last_token: int
    drafts: list[Draft]


class NativeEngine:
    def __init__(self, model: CausalLM, config: SamplerConfig) -> None:
        self._model, self._config = model, config
        self._is_recurrent = bool(recurrent_layers(model))
        self._waiting: list[Draft] = []
        self._rows: list[_Row] = []
        self.reset(version=0)

    def reset(self, version: int) -> None:
        """Forget all keys and values, as new weights require. Replies in progress go on."""
        self._version = version
        self._waiting = [draft for row in self._rows for draft in row.drafts] + self._waiting
        self._rows = []
        self._cache = KVCache(self._config.cache_mb * 2**20)
        self._decoding: Decoding | None = None
        self._steps_since_admission = 0

    def cancel(self, tickets: Collection[int]) -> None:
        self._waiting = [draft for draft in self._waiting if draft.ticket not in tickets]
        for draft in (draft for row in self._rows for draft in row.drafts):
            if draft.ticket in tickets:  # Its next token is its last.
                draft.request = replace(draft.request, max_tokens=0)

    @torch.inference_mode()
    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        """Take new requests, and decode until a reply ends or a few steps have passed."""
        # Sorted, so that the order of arrival changes nothing and like prompts enter together.
        self._waiting += [
            Draft(t, r) for t, r in sorted(requests.items(), key=lambda item: item[1])
        ]
        for _ in range(_STEPS_PER_CALL):
            self._admit()
            if not self._rows:
                break
            if finished := self._decode():
                return {draft.ticket: draft.completion() for draft in finished}
        return {}

    def _admit(self) -> None:
        if not self._waiting:
            return
        running = sum(len(row.drafts) for row in self._rows)
        count = min(len(self._waiting), self._config.max_batch_replies - running)
        # Admission lays the batch out again, so a few latecomers wait a little for company.
        if not count or (4 * count < running and self._steps_since_admission < _STEPS_PER_CALL):
            return
        by_context: dict[Ids, list[Draft]] = defaultdict(list)
        for draft in self._waiting[:count]:
            by_context[draft.request.prompt_ids + tuple(draft.ids)].append(draft)
        del self._waiting[:count]
        self._end_layout()
        self._steps_since_admission = 0
        self._cache.trim([row.path for row in self._rows])
        contexts = [context[:-1] for context in by_context]
        paths = prefill(self._model, self._cache, contexts, self._is_recurrent)
        for path, (context, drafts) in zip(paths, by_context.items(), strict=True):
            self._rows.append(_Row(path, context[-1], drafts))

    def _lay_out(self, max_rows: int) -> Decoding:
        cache, paths = self._cache, [row.path for row in self._rows]
        states = [cache.states.get(p[-1]) if p and self._is_recurrent else {} for p in paths]
        return Decoding(cache, paths, stacked(states), max_rows, _SPARE_COLUMNS, self._model.device)

    def _end_layout(self) -> None:
        if self._decoding:
            for index, row in enumerate(self._rows):
                self._decoding.save_state(index, row.path[-1])
        self._decoding = None

    def _decode(self) -> list[Draft]:
        """One more token for every reply. Returns those that ended."""
        rows, model = self._rows, self._model
        drafts = [draft for row in rows for draft in row.drafts]
        if self._decoding is None or not self._decoding.room:
            self._end_layout()
            in_use = {row.path[-1] for row in rows if row.path}
            self._cache.trim_states(in_use)
            self._decoding = self._lay_out(len(drafts))
        positions = self._tensor([len(row.path) for row in rows])
        ids = self._tensor([row.last_token for row in rows])
        slots = [
            r.path[-1] if self._cache.claim(r.path, (r.last_token,)) else SCRATCH for r in rows
        ]
        self._decoding.begin_step(self._tensor(slots), positions)
        hidden = hidden_states(model.base_model, ids[:, None], positions[:, None], self._decoding)
        row_of_draft = self._tensor([i for i, row in enumerate(rows) for _ in row.drafts])
        draw(head_logits(model, hidden[:, 0]).index_select(0, row_of_draft), drafts, self._version)
        self._regroup(self._decoding)
        self._steps_since_admission += 1
        return [draft for draft in drafts if draft.done]

    def _regroup(self, decoding: Decoding) -> None:
        """Split rows whose replies parted and drop those that ended, moving as few as possible."""
        heirs: list[tuple[int, _Row]] = []
        for index, row in enumerate(self._rows):
            by_token: dict[int, list[Draft]] = {}
            for draft in row.drafts:
                if not draft.done:
                    by_token.setdefault(draft.ids[-1], []).append(draft)
            if any(draft.done for draft in row.drafts):  # The episode's next prompt may go on here.
                decoding.save_state(index, row.path[-1])
            if not by_token:
                self._cache.touch(row.path)
            for n, (token, drafts) in enumerate(by_token.items()):
                heirs.append((index, _Row(list(row.path) if n else row.path, token, drafts)))
        placed: dict[int, tuple[int, _Row]] = {}
        moving = []
        for index, row in heirs:
            if index < len(heirs) and index not in placed:
                placed[index] = index, row
            else:
                moving.append((index, row))
        vacant = [index for index in range(len(heirs)) if index not in placed]
        placed.update(zip(vacant, moving, strict=True))
        decoding.reorder([placed[index][0] for index in range(len(heirs))])
        self._rows = [placed[index][1] for index in range(len(heirs))]

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.from_numpy(np.asarray(values, np.int64)).to(self._model.device)
