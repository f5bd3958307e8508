"""The order of a task's problems, and their split between training and evaluation."""

import math
import random
from collections.abc import Mapping, Sequence, Set
from typing import Any

from agent_trainer.errors import UserError
from agent_trainer.plain import plain
from agent_trainer.rollout.problem import Problem
from agent_trainer.seeds import derive_seed
from agent_trainer.user_code.fingerprint import fingerprint

_FIRST_TRAINING_SEED = 2**30  # Evaluation takes the seeds from 0, the same for every run.


class Problems:
    """A task's problems by number: seeds for an environment that generates them, or a list's items.

    Of an environment's list, evaluation takes the first `eval.episodes` in order. Training
    shuffles the others anew for each epoch.
    """

    def __init__(self, listed: Sequence[Any] | None, held_out: int, seed: int) -> None:
        self._listed, self._seed = listed, seed
        reserved = {_identity(item) for item in (listed or [])[:held_out]}
        self._training = [item for item in listed or [] if _identity(item) not in reserved]
        self._split = {  # For checkpoints: which list this is, and where it is cut.
            "digest": derive_seed(*map(_identity, listed or [])),
            "held_out": held_out if listed else 0,
        }
        self._order: tuple[tuple[str, int], list[Any]] | None = None

    @property
    def count(self) -> float:
        """The number of training problems, which is infinite if they are generated."""
        return len(self._training) or math.inf

    def evaluation(self, index: int) -> Problem:
        """The held-out problem of this number. It is the same in every run."""
        if self._listed is None:
            return Problem(f"seed-{index}", index, {"split": "eval"})
        item = self._listed[index % len(self._listed)]
        return Problem(self._name(item), index, {"split": "eval", "problem": item})

    def training(self, index: int, stream: str = "rl") -> Problem:
        """The training problem of this number. Each `stream` has an order and seeds of its own."""
        seed = _FIRST_TRAINING_SEED + derive_seed(self._seed, stream, index) % _FIRST_TRAINING_SEED
        if self._listed is None:
            return Problem(f"seed-{seed}", seed, {"split": "train"})
        if not self._training:
            raise UserError(
                f"evaluation takes all {len(self._listed)} problems and leaves none to train on: "
                "lower eval.episodes, or turn evaluation off with run.eval_every=0"
            )
        epoch, position = divmod(index, len(self._training))
        if self._order is None or self._order[0] != (stream, epoch):
            rng = random.Random(derive_seed(self._seed, stream, "epoch", epoch))
            self._order = (stream, epoch), rng.sample(self._training, len(self._training))
        item = self._order[1][position]
        return Problem(self._name(item), seed, {"split": "train", "problem": item})

    def _evaluated(self, episodes: int) -> int:
        """How many problems an evaluation plays, if `eval.episodes` asks for so many.

        A shorter list is played in whole passes, or its first problems would count for more.
        """
        size = len(self._listed or ())
        return episodes - episodes % size if 0 < size < episodes else episodes

    def _lend_held_out(self) -> None:
        """Fills an empty training list with the held-out problems, for trial episodes.

        Only for a task that never trains on the list: it is only evaluated, or makes its problems.
        """
        self._training = self._training or list(self._listed or [])

    def _overlaps_training(self, episodes: int, digest: int, held_out: int) -> bool:
        """Whether evaluation reaches problems that a run with the given split trained on."""
        same_list = self._listed is not None and digest == self._split["digest"]
        return same_list and min(episodes, len(self._listed or [])) > held_out

    def _training_keys(self) -> Set[int]:
        """The keys of the training problems, for a run to store. Only datasets have any."""
        return set()

    def _evaluated_among(self, episodes: int, keys: Set[int]) -> int:
        """How many of the problems that evaluation plays have one of these keys."""
        return 0

    def _name(self, item: Any) -> str:
        identity = _identity(item)
        return identity if len(identity) <= 32 else f"{derive_seed(identity):016x}"


def _identity(item: Any) -> str:
    if isinstance(item, Mapping) and "id" in item:
        return str(item["id"])
    return repr(plain(item, _stable_text))


def _stable_text(value: Any) -> str:
    """An object as text that is the same in every process, so its attributes and no address."""
    text, attributes = str(value), getattr(value, "__dict__", None)
    return fingerprint(dict(attributes)) if attributes and " at 0x" in text else text
