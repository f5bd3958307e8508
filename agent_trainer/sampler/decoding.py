"""Attention and recurrence for one new token in each row.

Shapes: B rows, H key heads, G query heads per key head, L tokens, D head width.
"""

import numpy as np
import torch
from torch import Tensor

from agent_trainer.model.recurrence import Step
from agent_trainer.model.scores import Scoring
from agent_trainer.sampler.kv_cache import SCRATCH, KVCache
from agent_trainer.sampler.states import Snapshot


class Decoding:
    """A working copy of the rows' keys, values and states, so that a step copies nothing.

    The prefix that all rows share is held once and read once a step. The rest of each row is
    right-aligned in a buffer with `room` columns to spare, so all rows write to one column.
    It is always float32, because attention scores are too large to survive bfloat16.
    """

    def __init__(
        self,
        cache: KVCache,
        paths: list[list[int]],
        states: Snapshot,
        max_rows: int,
        room: int,
        device: torch.device,
    ) -> None:
        self._cache, self._states, self._max_rows, self.room = cache, states, max_rows, room
        # Paths through a tree never meet again, so the first and the last in order tell it all.
        shared = sum(a == b for a, b in zip(min(paths), max(paths), strict=False))
        self._length = max(map(len, paths)) - shared
        own = np.full((len(paths), self._length), SCRATCH)
        for row, path in zip(own, paths, strict=True):
            row[self._length - len(path) + shared :] = path[shared:]
        self._shared_slots = torch.tensor(paths[0][:shared], dtype=torch.long, device=device)
        self._own_slots = torch.from_numpy(own).to(device)
        self._mask = torch.zeros(max_rows, 1, 1, self._length + room, device=device)
        padding = self._own_slots == SCRATCH
        self._mask[: len(paths), 0, 0, : self._length].masked_fill_(padding, -torch.inf)
        self._own_slots.masked_fill_(padding, max(max(path, default=0) for path in paths))
        self._shared: dict[int, list[Tensor]] = {}
        self._own: dict[int, list[Tensor]] = {}

    def begin_step(self, slots: Tensor, positions: Tensor) -> None:
        """`slots` says where in the cache each row's new key and value also go."""
        self._slots, self._positions = slots, positions
        self._length += 1
        self.room -= 1

    def attend(
        self, layer: int, query_BHND: Tensor, key: Tensor, value: Tensor, scoring: Scoring
    ) -> Tensor:
        query = query_BHND
        rows, heads, length = len(query), key.shape[1], self._length
        self._cache.write(layer, self._slots, key[:, :, 0], value[:, :, 0])
        if layer not in self._own:
            self._gather(layer)
        keys_BHLD, values_BHLD = (buffer[:rows, :, :length] for buffer in self._own[layer])
        keys_BHLD[:, :, -1:], values_BHLD[:, :, -1:] = key, value
        shared_keys_HLD, shared_values_HLD = self._shared[layer]

        with torch.autocast(query.device.type, enabled=False):
            query_BHGD = query.float().reshape(rows, heads, -1, query.shape[-1]) * scoring.scale
            own = scoring.capped(query_BHGD @ keys_BHLD.mT).add_(self._mask[:rows, :, :, :length])
            shared = scoring.capped(_times_shared(query_BHGD, shared_keys_HLD.mT))
            if scoring.window:
                own[..., : -scoring.window] = -torch.inf
                places = torch.arange(shared.shape[-1], device=shared.device)
                too_old = places <= (self._positions - scoring.window)[:, None]
                shared = shared.masked_fill(too_old[:, None, None], -torch.inf)
            scores_BHGL = torch.cat([shared, own], -1)
            weights = scoring.softmax(scores_BHGL.flatten(1, 2)[:, :, None]).view_as(scores_BHGL)
            output = weights[..., -length:] @ values_BHLD
            output += _times_shared(weights[..., :-length], shared_values_HLD)
        return output.reshape(rows, 1, query.shape[1], -1)

    def recur(self, layer: int, step: Step, hidden_BND: Tensor) -> Tensor:
        output, self._states[layer] = step(hidden_BND, self._states.get(layer, {}))
        return output

    def save_state(self, row: int, slot: int) -> None:
        """Puts a row's present state into the cache, as the state after the token in `slot`."""
        for layer, state in self._states.items():
            own = {kind: rows[row : row + 1].clone() for kind, rows in state.items()}
            self._cache.states.put(slot, layer, own)

    def reorder(self, sources: list[int]) -> None:
        """Row n goes on from what row `sources[n]` was."""
        moved = [(source, row) for row, source in enumerate(sources) if source != row]
        for state in self._states.values():
            for kind, rows in state.items():
                state[kind] = rows[sources] if moved else rows[: len(sources)]
        if not moved:
            return
        source, target = torch.tensor(moved, device=self._mask.device).T
        self._mask[target] = self._mask[source]
        for pair in self._own.values():
            for buffer in pair:
                buffer[target, :, : self._length] = buffer[source, :, : self._length]

    def _gather(self, layer: int) -> None:
        pools, (rows, length) = self._cache.layers[layer], self._own_slots.shape
        self._shared[layer] = [
            p[self._shared_slots].transpose(0, 1).contiguous().float() for p in pools
        ]
        self._own[layer] = []
        for pool in pools:
            _, heads, width = pool.shape
            buffer = self._mask.new_empty(self._max_rows, heads, self._mask.shape[-1], width)
            gathered = pool.index_select(0, self._own_slots.flatten())
            buffer[:rows, :, :length] = gathered.view(rows, length, heads, width).transpose(1, 2)
            self._own[layer].append(buffer)


def _times_shared(rows_BHGX: Tensor, shared_HXY: Tensor) -> Tensor:
    """One product a head for all rows; broadcasting would copy the shared matrix for each."""
    rows, _, group, _ = rows_BHGX.shape
    product = rows_BHGX.transpose(0, 1).flatten(1, 2) @ shared_HXY
    return product.unflatten(1, (rows, group)).transpose(0, 1)
