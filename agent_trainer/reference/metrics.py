"""What each metric means. `metrics.yaml`, beside this file, has the texts."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

_BY_TASK = ("train", "eval", "groups")  # In a mix, a task's name may follow these.


@dataclass(frozen=True)
class Metric:
    """A metric, or a family of them, as in `{train,eval}/reward/<name>`."""

    pattern: str
    meaning: str

    def covers(self, name: str) -> bool:
        section, _, rest = name.partition("/")
        parts = rest.split("/")
        starts = range(len(parts)) if section in _BY_TASK else ()
        names = [name, *(f"{section}/{'/'.join(parts[start:])}" for start in starts)]
        return name == self.pattern or any(re.fullmatch(self._expression, one) for one in names)

    @property
    def specificity(self) -> tuple[int, int]:
        """The pattern's depth, and then the number of its characters that do not vary."""
        return self.pattern.count("/"), len(re.sub(r"<\w+>|\{.*?\}", "", self.pattern))

    @property
    def _expression(self) -> str:
        choices = re.sub(r"\{(.*?)\}", lambda one: f"({one[1].replace(',', '|')})", self.pattern)
        return re.sub(r"<\w+>", ".+", choices)


@dataclass(frozen=True)
class MetricGroup:
    title: str
    about: str
    metrics: tuple[Metric, ...]


def metric_groups() -> list[MetricGroup]:
    return [
        MetricGroup(
            group["title"],
            group.get("about", ""),
            tuple(Metric(*entry) for entry in group["metrics"].items()),
        )
        for group in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    ]


def find_metric(name: str) -> tuple[MetricGroup, Metric] | None:
    """The entry that explains a name of `metrics.jsonl`. Of several, the most specific wins."""
    entries = ((group, metric) for group in metric_groups() for metric in group.metrics)
    covering = [(group, metric) for group, metric in entries if metric.covers(name)]
    return max(covering, key=lambda entry: entry[1].specificity, default=None)
