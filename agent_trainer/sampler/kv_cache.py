"""Keys and values of every token computed under the current weights, as a prefix tree."""

from collections.abc import Sequence

from torch import Tensor

from agent_trainer.sampler.states import StateCache

_ROOT = 0


class KVCache:
    """The cached keys and values. A token's slot is found from its parent's slot and its id."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}  # Keys and values: (slot, head, width).
        self.states = StateCache()
        self._slots: dict[tuple[int, int], int] = {}
        self._last_used: dict[int, int] = {}
        self._free: list[int] = []
        self._size = 1
        self._clock = 0

    def __len__(self) -> int:
        return len(self._slots)

    def claim(self, path: list[int], tokens: Sequence[int]) -> int:
        """Extend `path` by the tokens' slots. Returns how many, at its end, are newly claimed."""
        slots, slot, fresh = self._slots, path[-1] if path else _ROOT, 0
        for token in tokens:
            key = (slot, token)
            slot = slots.get(key, _ROOT)
            if slot == _ROOT:
                slot = slots[key] = self._free.pop() if self._free else self._grow()
                fresh += 1
            path.append(slot)
        return fresh

    def reserve(self, count: int) -> list[int]:
        """Slots for tokens that may not be kept. Each must come back through `adopt`."""
        return [self._free.pop() if self._free else self._grow() for _ in range(count)]

    def adopt(self, path: list[int], tokens: Sequence[int], reserved: list[int]) -> None:
        """Extend `path` by tokens that were written to the first of these slots. Frees the rest."""
        for token, own in zip(tokens, reserved, strict=False):
            slot = self._slots.setdefault((path[-1] if path else _ROOT, token), own)
            path.append(slot)
            if slot != own:
                self._free.append(own)
        self._free += reserved[len(tokens) :]

    def write(self, layer: int, slots: Tensor, key_NHD: Tensor, value_NHD: Tensor) -> None:
        keys, values = self.layers.get(layer) or (key_NHD[:0], value_NHD[:0])
        if len(keys) < self._size:
            keys, values = self.layers[layer] = self._resized(keys), self._resized(values)
        keys.index_copy_(0, slots, key_NHD)
        values.index_copy_(0, slots, value_NHD)

    def touch(self, path: Sequence[int]) -> None:
        """Marks a whole path as just used, so eviction never takes a parent before its child."""
        self._clock += 1
        self._last_used.update(dict.fromkeys(path, self._clock))

    def trim(self, in_use: Sequence[Sequence[int]]) -> bool:
        """If over the limit, drop the least recently used tokens, but none that is in use.

        Returns whether it dropped any.
        """
        # The states of recurrent layers may take half of the limit.
        self.states.trim(self._max_bytes / 2, {path[-1] for path in in_use if path})
        max_bytes = max(0, self._max_bytes - self.states.nbytes)
        token_bytes = sum(pool[0].nbytes for pair in self.layers.values() for pool in pair)
        if len(self) * token_bytes <= max_bytes:
            return False
        before = self._clock
        for path in in_use:
            self.touch(path)
        times = sorted(self._last_used.values(), reverse=True)
        oldest = min(before, times[int(0.75 * max_bytes / token_bytes)])
        freed = [slot for slot, time in self._last_used.items() if time <= oldest]
        self.states.forget(freed)
        self._free += freed
        self._last_used = {slot: time for slot, time in self._last_used.items() if time > oldest}
        self._slots = {key: slot for key, slot in self._slots.items() if slot in self._last_used}
        return bool(freed)

    def _grow(self) -> int:
        self._size += 1
        return self._size - 1

    def _resized(self, pool: Tensor) -> Tensor:
        larger = pool.new_empty(self._size * 3 // 2 + 256, *pool.shape[1:])
        larger[: len(pool)] = pool
        return larger
