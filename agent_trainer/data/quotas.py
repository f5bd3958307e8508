"""How many of a batch's groups each task gets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Quotas:
    """Splits each batch among the tasks. Remainders carry over, so shares are exact over time."""

    size: int
    weights: Mapping[str, Callable[[int], float]]  # By task, as functions of the step.
    credit: Mapping[str, float]  # Groups that each task is owed. They add up to 0.

    def plan(self, steps: range) -> list[dict[str, int]]:
        """Each task's number of groups at each of `steps`, assuming that all tasks deliver."""
        quotas, plan = self, []
        for step in steps:
            due = quotas._due(step)
            plan.append(apportion(self.size, {task: due[task] for task in self.active(step)}))
            quotas = quotas.after(step, plan[-1])
        return [dict.fromkeys(self.weights, 0) | counts for counts in plan]

    def active(self, step: int) -> dict[str, float]:
        """Each task's share of the batch at this step, leaving out tasks with no weight."""
        weights = {task: weight(step) for task, weight in self.weights.items()}
        total = sum(weights.values())
        return {task: weight / total for task, weight in weights.items() if weight}

    def after(self, step: int, served: Mapping[str, int]) -> "Quotas":
        """The quotas after a batch is served. A task is owed its shortfall, up to one batch."""
        credit = {task: due - served.get(task, 0) for task, due in self._due(step).items()}
        cap = max(self.size, len(credit))  # Rounding alone never comes to this much.
        scale = cap / max(cap, *credit.values())
        return replace(self, credit={task: scale * owed for task, owed in credit.items()})

    def _due(self, step: int) -> dict[str, float]:
        shares = self.active(step)
        return {t: self.credit.get(t, 0.0) + self.size * shares.get(t, 0) for t in self.weights}


def apportion(
    count: int, due: Mapping[str, float], most: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Divides `count` among tasks by largest remainder. Ties go to the first; `most` caps tasks."""
    given = dict.fromkeys(due, 0)
    for _ in range(count):
        if able := [task for task in due if given[task] < (most or {}).get(task, count)]:
            given[max(able, key=lambda task: round(due[task] - given[task], 9))] += 1
    return given
