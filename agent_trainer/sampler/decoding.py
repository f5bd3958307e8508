"""Attention for a few new tokens in each row of a batch.

Shapes: N new tokens of all rows, B rows, K new tokens of the row that has most, H key heads,
G query heads per key head, Q for G x K, L keys, D head width, M tokens that the seats lack.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from agent_trainer.model.recurrence import Step
from agent_trainer.model.scores import Scoring
from agent_trainer.model.tree import Ints
from agent_trainer.sampler.kv_cache import KVCache
from agent_trainer.sampler.states import RowStates

_SPARE_COLUMNS = 64
_LEAST_SHARED = 32  # A shorter prefix is not worth products of its own.


class Seats:
    """A working copy of the rows' keys and values, so that a pass reads each row in one piece.

    The prefix that all rows share is held once. Seat n is the buffer for the rest of row n. A seat
    keeps what it has when its reply ends, so the episode's next turn copies only its new tokens
    from the cache. The copy is always float32, because attention scores are too large to survive
    bfloat16.
    """

    def __init__(self, cache: KVCache, paths: list[list[int]], count: int, width: int) -> None:
        """`width` is the most tokens that a pass adds to a row."""
        self._cache, self._width = cache, width
        shared = _shared_length(paths)
        self.prefix = paths[0][: shared if shared >= _LEAST_SHARED else 0]
        own = max(map(len, paths)) - len(self.prefix)
        self.columns = own + min(own // 4, 3 * _SPARE_COLUMNS) + width + _SPARE_COLUMNS
        self._held = [self.prefix] * count
        self._in_use = 0
        self._buffers: dict[int, list[tuple[Tensor, Tensor]]] = {}

    def has_room(self, paths: list[list[int]]) -> bool:
        longest = max(map(len, paths)) - len(self.prefix)
        return len(paths) <= len(self._held) and longest + self._width <= self.columns

    def suits(self, paths: list[list[int]]) -> bool:
        """Whether the rows all start with the shared prefix, and have not much more in common."""
        shared = _shared_length(paths)
        has_prefix = _common_length(self.prefix, paths[0]) == len(self.prefix) <= shared
        return has_prefix and shared <= len(self.prefix) + _SPARE_COLUMNS

    def order(self, paths: list[list[int]], first: int) -> list[int]:
        """The order in which new rows should take the seats from `first` on.

        It gives as many as it can a seat that already holds their earlier tokens.
        """
        vacant = range(first, min(first + len(paths), len(self._held)))
        by_end = {
            held[-1]: seat for seat in vacant if (held := self._held[seat]) is not self.prefix
        }
        seated: dict[int, int] = {}
        for index, path in enumerate(paths):
            if end := next((slot for slot in reversed(path) if slot in by_end), None):
                seated[by_end.pop(end)] = index
        others = iter(sorted(set(range(len(paths))) - set(seated.values())))
        seats = range(first, first + len(paths))
        return [seated[seat] if seat in seated else next(others) for seat in seats]

    def take(self, paths: list[list[int]]) -> list[int]:
        """Gives seat n to `paths[n]`. Returns how many of its tokens each seat already has.

        A seat holds the path's list itself, not a copy, so it sees the tokens that a pass adds.
        """
        lengths = []
        for seat, path in enumerate(paths):
            held, self._held[seat] = self._held[seat], path
            lengths.append(len(path) if held is path else _common_length(held, path))
        for seat in range(len(paths), self._in_use):  # Its row may go on in another seat.
            self._held[seat] = list(self._held[seat])
        self._in_use = len(paths)
        return lengths

    def buffers(self, layer: int) -> list[tuple[Tensor, Tensor]]:
        """One layer's buffers: a pair for the keys, and a pair for the values.

        Each pair has the shared prefix's as (H, L, D), and the seats' as (B, H, L, D).
        """
        if layer not in self._buffers:
            self._buffers[layer] = []
            for pool, are_keys in zip(self._cache.layers[layer], (True, False), strict=True):
                shared_HLD = pool[self.prefix].transpose(0, 1).contiguous().float()
                heads, _, width = shared_HLD.shape
                own_BHLD = shared_HLD.new_zeros(len(self._held), heads, self.columns, width)
                if are_keys:  # Keys are stored transposed, which their product reads fastest.
                    own_BHLD = own_BHLD.view(-1, heads, width, self.columns).mT
                self._buffers[layer].append((shared_HLD, own_BHLD))
        return self._buffers[layer]


class DecodingPass:
    """One forward pass, in which row n has `counts[n]` new tokens. They go to `slots`."""

    def __init__(
        self,
        cache: KVCache,
        seats: Seats,
        states: RowStates,
        paths: list[list[int]],
        counts: Sequence[int],
        slots: Sequence[int],
        device: torch.device,
    ) -> None:
        self._cache, self._seats, self._states, self._device = cache, seats, states, device
        counts_B, lengths_B = np.array(counts), np.array([len(path) for path in paths])
        starts_B, self._shape = counts_B.cumsum() - counts_B, (len(paths), max(counts))
        rows_N = np.repeat(np.arange(len(paths)), counts_B)
        depths_N = np.arange(len(rows_N)) - starts_B[rows_N]
        positions_N = lengths_B[rows_N] + depths_N
        self.positions_N, self._slots_N = self._tensor(positions_N), self._tensor(np.array(slots))
        self._end = int(positions_N.max()) + 1

        # A row with fewer tokens than the others repeats its last, and that output is dropped.
        depths_BK = np.minimum(np.arange(max(counts)), counts_B[:, None] - 1)
        self._positions_BK = self._tensor(lengths_B[:, None] + depths_BK)
        self._padded_BK = self._tensor((starts_B[:, None] + depths_BK).ravel())
        self._real_N = self._tensor(rows_N * max(counts) + depths_N)

        # What the seats lack: seat, position and slot of each new token, and of moved rows' tokens.
        lacking = [np.stack([rows_N, positions_N, slots])]
        for seat, (path, held) in enumerate(zip(paths, seats.take(paths), strict=True)):
            if held < len(path):
                places = np.arange(held, len(path))
                lacking.append(np.stack([np.full_like(places, seat), places, path[held:]]))
        seats_M, positions_M, slots_M = self._tensor(np.concatenate(lacking, 1))
        self._lacking = seats_M, positions_M - len(seats.prefix), slots_M
        self._masks: dict[int | None, Tensor] = {}  # By window.

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring
    ) -> Tensor:
        """Attention for the new tokens. Each comes as a sequence of its own: (N, heads, 1, D)."""
        self._cache.write(layer, self._slots_N, key[:, :, 0], value[:, :, 0])
        (shared_keys_HLD, keys_BHLD), (shared_values_HLD, values_BHLD) = self._filled(layer)
        (rows, most), heads, shared = self._shape, key.shape[1], len(self._seats.prefix)
        is_ragged = rows * most > len(query)

        with torch.autocast(query.device.type, enabled=False):
            query = query.float() * scoring.scale
            if is_ragged:
                query = query.index_select(0, self._padded_BK)
            query_BHQD = query.view(rows, most, -1, query.shape[-1]).transpose(1, 2)
            query_BHQD = query_BHQD.reshape(rows, heads, -1, query.shape[-1])
            scores_BHQL = query_BHQD @ keys_BHLD.mT
            if shared:
                early_BHQL = _times_shared(query_BHQD, shared_keys_HLD.mT)
                scores_BHQL = torch.cat([early_BHQL, scores_BHQL], -1)
            scores = scoring.capped(scores_BHQL).view(rows, -1, most, self._end)
            weights_BHQL = scoring.softmax(scores.add_(self._mask_B1KL(scoring.window)))
            weights_BHQL = weights_BHQL.view(scores_BHQL.shape)
            output_BHQD = weights_BHQL[..., shared:] @ values_BHLD
            if shared:
                output_BHQD += _times_shared(weights_BHQL[..., :shared], shared_values_HLD)
        output = output_BHQD.view(rows, -1, most, output_BHQD.shape[-1]).transpose(1, 2)
        output = output.reshape(rows * most, 1, *output.shape[2:])
        return output.index_select(0, self._real_N) if is_ragged else output

    def recur(self, layer: int, step: Step, hidden_BND: Tensor) -> Tensor:
        return self._states.advance(layer, step, hidden_BND)

    def _filled(self, layer: int) -> list[tuple[Tensor, Tensor]]:
        """`Seats.buffers`, filled with the tokens that they lack, and cut to this pass's size."""
        seats, columns, slots = self._lacking
        pools, shared_length, filled = self._cache.layers[layer], len(self._seats.prefix), []
        for pool, (shared, own) in zip(pools, self._seats.buffers(layer), strict=True):
            own[seats, :, columns] = pool.index_select(0, slots).float()
            filled.append((shared, own[: self._shape[0], :, : self._end - shared_length]))
        return filled

    def _mask_B1KL(self, window: int | None) -> Tensor:
        if window not in self._masks:
            ages = self._positions_BK[:, None, :, None] - torch.arange(
                self._end, device=self._device
            )
            hidden = (ages < 0) | (ages >= window) if window else ages < 0
            self._masks[window] = torch.where(hidden, -torch.inf, 0.0)
        return self._masks[window]

    def _tensor(self, array: Ints) -> Tensor:
        return torch.from_numpy(array).to(self._device)


def _common_length(one: list[int], other: list[int]) -> int:
    """The length of two paths' common prefix. Paths that fork never meet, so it can bisect."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda n: one[n] != other[n])


def _shared_length(paths: list[list[int]]) -> int:
    return min(_common_length(paths[0], path) for path in paths)


def _times_shared(rows_BHQX: Tensor, shared_HXY: Tensor) -> Tensor:
    """Multiplies all rows by a shared matrix, in one product for each head.

    Broadcasting would copy the shared matrix for each row.
    """
    rows, _, queries, _ = rows_BHQX.shape
    product = rows_BHQX.transpose(0, 1).flatten(1, 2) @ shared_HXY
    return product.unflatten(1, (rows, queries)).transpose(0, 1)
