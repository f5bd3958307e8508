"""The devices of all learners and samplers, reserved together or refused with the reason.

`ray` is imported inside functions, as in `ray_session`.
"""

import time
from dataclasses import dataclass
from typing import Any

import torch

from agent_trainer.config.schema import Config
from agent_trainer.errors import UserError

_WAIT_SECONDS = 30  # For the devices of a job that has just ended.


@dataclass(frozen=True, order=True)
class Place:
    node: str
    bundle: int
    gpus: int


@dataclass(frozen=True)
class Reservation:
    group: Any
    learners: list[Place]  # Those on one node are next to each other.
    samplers: list[Place]


def reserve(config: Config) -> Reservation:
    import ray

    count, apart, total = config.cluster.learners, config.samplers_apart, _resources()
    span = config.sampler.tensor_parallel
    # Ray also counts GPUs that torch cannot use, such as a Mac's. Of other nodes, only Ray knows.
    has_gpu = total["GPU"] > 0 and (bool(config.cluster.address) or torch.cuda.is_available())
    on_gpu = config.model.device == "cuda" or (config.model.device == "auto" and has_gpu)
    gpus = [devices if on_gpu else 0 for devices in [1] * count + [span] * apart]
    wish = f"cluster.learners={count}" + (f" with cluster.samplers={apart}" if apart else "")
    for kind, needed in (("GPU", sum(gpus)), ("CPU", len(gpus))):
        if total[kind] < needed:
            raise UserError(
                f"{wish} needs {needed} {kind}(s), but Ray has {total[kind]:.0f}: "
                f"ask for fewer or add nodes{', or set model.device=cpu' if kind == 'GPU' else ''}"
            )
    bundles = [{"CPU": 1.0} | ({"GPU": float(own)} if own else {}) for own in gpus]
    group = ray.util.placement_group(bundles, strategy="PACK")
    deadline = time.monotonic() + _WAIT_SECONDS
    while (table := ray.util.placement_group_table(group))["state"] != "CREATED":
        if time.monotonic() > deadline:
            free = ray.available_resources()
            raise UserError(
                f"the cluster had no room for {wish} within {_WAIT_SECONDS} s. It has "
                f"{' and '.join(f'{free.get(kind, 0):.0f} {kind}(s)' for kind in bundles[0])} "
                "free: wait for its other jobs, or ask for less"
            )
        time.sleep(0.05)
    places = [Place(table["bundles_to_node_id"][n], n, own) for n, own in enumerate(gpus)]
    learners = sorted(places[:count])
    engines = [] if apart else [learners[first : first + span] for first in range(0, count, span)]
    if any(engine[0].node != engine[-1].node for engine in engines):
        raise UserError(
            f"sampler.tensor_parallel={span} would span nodes: "
            "choose a number that divides the devices of each node"
        )
    return Reservation(group, learners, places[count:])


def _resources() -> dict[str, float]:
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return {kind: sum(node.get(kind, 0) for node in alive) for kind in ("CPU", "GPU")}
