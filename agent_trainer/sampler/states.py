"""The states of recurrent and convolution layers, for the native sampler.

Keys and values exist for every token. A state is far larger, so it is kept only after the tokens
that a later prompt is likely to go on from: the ends of prompts and replies, and where they part.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence

import torch

from agent_trainer.model.recurrence import State, Step

Snapshot = dict[int, State]  # By layer.


class StateCache:
    """Snapshots by the cache slot of the token that they follow, least recently used first."""

    def __init__(self) -> None:
        self._snapshots: OrderedDict[int, Snapshot] = OrderedDict()

    @property
    def nbytes(self) -> int:
        first = next(iter(self._snapshots.values()), {})
        return len(self._snapshots) * sum(t.nbytes for s in first.values() for t in s.values())

    def get(self, slot: int) -> Snapshot:
        self._snapshots.move_to_end(slot)
        return self._snapshots[slot]

    def put(self, slot: int, layer: int, state: State) -> None:
        self._snapshots.setdefault(slot, {})[layer] = state
        self._snapshots.move_to_end(slot)

    def covered(self, path: Sequence[int]) -> int:
        """The number of a path's tokens up to its last snapshot, which need no recomputing."""
        return next((n for n in range(len(path), 0, -1) if path[n - 1] in self._snapshots), 0)

    def forget(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self._snapshots.pop(slot, None)

    def trim(self, max_bytes: float, in_use: Collection[int]) -> None:
        for slot in [slot for slot in self._snapshots if slot not in in_use]:
            if self.nbytes <= max_bytes:
                break
            del self._snapshots[slot]


class RowStates:
    """The present states of a batch's rows. For a model with no recurrent layer it is empty."""

    def __init__(self, snapshots: list[Snapshot]) -> None:
        """Takes a snapshot for each row. An empty one is the zero state before the first token."""
        self._layers = {
            layer: {
                kind: torch.cat(
                    [s[layer][kind] if s else torch.zeros_like(like) for s in snapshots]
                )
                for kind, like in state.items()
            }
            for layer, state in max(snapshots, key=len, default={}).items()
        }

    def advance(self, layer: int, step: Step, hidden_BND: torch.Tensor) -> torch.Tensor:
        output, self._layers[layer] = step(hidden_BND, self._layers.get(layer, {}))
        return output

    def save(self, row: int, cache: StateCache, slot: int) -> None:
        """Puts a row's present state into the cache, as the state after the token in `slot`."""
        for layer, state in self._layers.items():
            cache.put(slot, layer, {kind: t[row : row + 1].clone() for kind, t in state.items()})

    def reorder(self, sources: list[int]) -> None:
        """Row n goes on from what row `sources[n]` was."""
        for state in self._layers.values():
            stay = sources == list(range(len(sources)))
            for kind, rows in state.items():
                state[kind] = rows[: len(sources)] if stay else rows[sources]
