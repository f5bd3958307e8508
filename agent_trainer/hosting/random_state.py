"""Each episode's own state of the global generators of `random`, numpy and torch.

Episodes take turns in one process. If they shared these generators, one episode's `random.seed`
or draw would change what all the others get.
"""

import random
import sys
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")


class _Global(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seed: Callable[[int], Any]


@dataclass
class RandomState:
    """One episode's generator states. They can be pickled, to follow it into another process."""

    seed: int
    states: dict[str, Any] = field(default_factory=dict)  # By library, once it has been in use.
    _is_in_use: bool = False

    def reseed(self, seed: int) -> None:
        """Later draws start again from this seed."""
        self.seed, self.states = seed, {}
        for generator in _global_generators().values() if self._is_in_use else ():
            generator.seed(seed % 2**32)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within the block, the global generators go on from where this episode left them."""
        generators = _global_generators()
        others = {name: generator.get() for name, generator in generators.items()}
        for name, generator in generators.items():
            if name in self.states:
                generator.set(self.states[name])
            else:
                generator.seed(self.seed % 2**32)
        was_in_use, self._is_in_use = self._is_in_use, True
        try:
            yield
        finally:
            self._is_in_use = was_in_use
            for name, generator in generators.items():
                self.states[name] = generator.get()
                generator.set(others[name])

    @types.coroutine
    def awaiting(self, work: Awaitable[T]) -> Generator[Any, Any, T]:
        """Awaits `work`, with this state in use whenever that runs and not while it waits."""

        async def whole() -> T:
            return await work

        coroutine = whole()
        resume: Callable[[Any], Any] = coroutine.send
        value: Any = None
        while True:
            with self.in_use():
                try:
                    waits_for = resume(value)
                except StopIteration as end:
                    return end.value
            try:
                resume, value = coroutine.send, (yield waits_for)
            except BaseException as error:  # Such as a cancellation, which is the work's to handle.
                resume, value = coroutine.throw, error


of_this_episode: ContextVar[RandomState | None] = ContextVar("random_state", default=None)


@contextmanager
def own_random_state(seed: int) -> Iterator[None]:
    """Gives the episode in this block a random state, which calls find in `of_this_episode`."""
    token = of_this_episode.set(RandomState(seed))
    try:
        yield
    finally:
        of_this_episode.reset(token)


def _global_generators() -> dict[str, _Global]:
    generators = {
        "random": _Global(random.getstate, random.setstate, random.seed),
        "numpy": _Global(lambda: np.random.get_state(False), np.random.set_state, np.random.seed),
    }
    if generator := getattr(torch := sys.modules.get("torch"), "default_generator", None):
        assert torch is not None
        generators["torch"] = _Global(  # As an array, which a process without torch can hold.
            lambda: generator.get_state().numpy(),
            lambda state: generator.set_state(torch.from_numpy(state.copy())),
            generator.manual_seed,
        )
    return generators
