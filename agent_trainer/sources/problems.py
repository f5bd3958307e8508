"""Which problem comes when. Training and evaluation never share one."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from agent_trainer.errors import UserError
from agent_trainer.rollout.env_adapter import EnvAdapter, plain
from agent_trainer.rollout.env_host import EnvError, EnvHost
from agent_trainer.rollout.episode import Problem
from agent_trainer.seeds import derive_seed

_FIRST_TRAINING_SEED = 2**30  # Evaluation takes the seeds from 0, the same for every run.


class Problems:
    """Seeds for an environment that generates problems, or the items of one that lists them.

    Of a list, evaluation takes the first `held_out` in order, and training shuffles the others
    anew for each epoch.
    """

    def __init__(self, listed: Sequence[Any] | None, held_out: int, seed: int) -> None:
        self._listed, self._seed = listed, seed
        reserved = {_identity(item) for item in (listed or [])[:held_out]}
        self._training = [item for item in listed or [] if _identity(item) not in reserved]
        self.split = {  # For checkpoints: which list this is, and where it is cut.
            "digest": derive_seed(*map(_identity, listed or [])),
            "held_out": held_out if listed else 0,
        }
        self._order: tuple[tuple[str, int], list[Any]] | None = None

    @classmethod
    async def of(cls, host: EnvHost, held_out: int, seed: int) -> "Problems":
        if "problems" not in host.abilities.methods:
            return cls(None, held_out, seed)
        try:
            async with host.lend() as env:
                listed = await env.call(EnvAdapter.problems)
        except EnvError as error:
            raise UserError(f"cannot list the problems of {host.name}: {error}") from error
        if listed == []:
            raise UserError(f"{host.name} lists no problems: check its data")
        return cls(listed, held_out, seed)

    def lend_held_out(self) -> None:
        """For a task that is never trained on its list, and only needs one for a trial."""
        self._training = self._training or list(self._listed or [])

    @property
    def count(self) -> float:
        """Of those for training. A list that has none left fails when one is asked for."""
        return len(self._training) or math.inf

    def overlaps_training(self, episodes: int, digest: int, held_out: int) -> bool:
        """Whether evaluation reaches problems that a run with the given `split` trained on."""
        same_list = self._listed is not None and digest == self.split["digest"]
        return same_list and min(episodes, len(self._listed or [])) > held_out

    def evaluation(self, index: int) -> Problem:
        if self._listed is None:
            return Problem(f"seed-{index}", index, {"split": "eval"})
        item = self._listed[index % len(self._listed)]
        return Problem(_name(item), index, {"split": "eval", "problem": item})

    def training(self, index: int, stream: str = "rl") -> Problem:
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
        return Problem(_name(item), seed, {"split": "train", "problem": item})


def _identity(item: Any) -> str:
    return str(item["id"]) if isinstance(item, Mapping) and "id" in item else repr(plain(item))


def _name(item: Any) -> str:
    identity = _identity(item)
    return identity if len(identity) <= 32 else f"{derive_seed(identity):016x}"
