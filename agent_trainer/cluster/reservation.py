"""One device for each learner, reserved together or refused with the reason.

`ray` is imported inside functions, as in `ray_session`.
"""

import time
from dataclasses import dataclass
from typing import Any

from agent_trainer.errors import UserError
from agent_trainer.schema import Config

_WAIT_SECONDS = 30  # For the devices of a job that has just ended.


@dataclass(frozen=True)
class Reservation:
    group: Any
    device: str
    places: list[tuple[str, int]]  # Each learner's node and bundle. A node's are side by side.


def reserve(config: Config) -> Reservation:
    import ray

    count, total = config.cluster.learners, _resources()
    on_gpu = config.model.device == "cuda" or (config.model.device == "auto" and total["GPU"] > 0)
    bundle = {"CPU": 1.0, "GPU": 1.0} if on_gpu else {"CPU": 1.0}
    for kind in reversed(bundle):
        if total[kind] < count:
            raise UserError(
                f"cluster.learners={count} needs {count} {kind}(s), but Ray has {total[kind]:.0f}: "
                f"lower it or add nodes{', or set model.device=cpu' if kind == 'GPU' else ''}"
            )
    group = ray.util.placement_group([bundle] * count, strategy="PACK")
    deadline = time.monotonic() + _WAIT_SECONDS
    while (table := ray.util.placement_group_table(group))["state"] != "CREATED":
        if time.monotonic() > deadline:
            free = ray.available_resources()
            raise UserError(
                f"the cluster had no room for {count} learner(s) within {_WAIT_SECONDS} s. It has "
                f"{' and '.join(f'{free.get(kind, 0):.0f} {kind}(s)' for kind in bundle)} free: "
                "wait for its other jobs, or lower cluster.learners"
            )
        time.sleep(0.05)
    places = sorted((node, index) for index, node in table["bundles_to_node_id"].items())
    span = config.sampler.tensor_parallel
    if any(places[first][0] != places[first + span - 1][0] for first in range(0, count, span)):
        raise UserError(
            f"sampler.tensor_parallel={span} would span nodes: "
            "choose a number that divides the devices of each node"
        )
    return Reservation(group, "cuda" if on_gpu else "cpu", places)


def _resources() -> dict[str, float]:
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return {kind: sum(node.get(kind, 0) for node in alive) for kind in ("CPU", "GPU")}
