"""Writes the pages of `docs/reference` from the code. `make reference` runs it."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from agent_trainer.config.compose import preset_values
from agent_trainer.reference.keys import Key, all_keys
from agent_trainer.reference.metrics import metric_groups
from agent_trainer.reference.presets import all_presets
from docs.tools.api_page import api_page

_DOCS = Path(__file__).parents[1]
_NOTICE = "<!-- `make reference` writes this page from the code. Do not edit it. -->"


def pages() -> dict[Path, str]:
    writers: dict[str, Callable[[], Iterator[str]]] = {
        "keys": _keys_page,
        "presets": _presets_page,
        "metrics": _metrics_page,
        "api": api_page,
    }
    return {
        _DOCS / "reference" / f"{name}.md": "\n\n".join([*write(), _NOTICE]) + "\n"
        for name, write in writers.items()
    }


def _keys_page() -> Iterator[str]:
    yield "# Config keys"
    yield (
        "Set a key as `key=value` on the command line. `agent-trainer explain KEY` prints its "
        "entry. The defaults are those of `experiment=base`, or of the preset that brings the key. "
        "Where the default demo has another value, that follows in brackets. "
        "An `env` preset may also set `rollout` keys, as `explain env=dataset` shows. "
        "A key with a † may change when a training run is resumed."
    )
    base, demo = preset_values("experiment=base"), preset_values()

    def default(key: Key) -> str:
        if key.preset or key.name not in base.keys() & demo.keys():
            return _code(key.default) if key.default else ""
        ours, demos = (_code(_as_written(values[key.name])) for values in (base, demo))
        return ours if ours == demos else f"{ours} ({demos})"

    sections: dict[str, list[Key]] = {}
    for key in all_keys():
        sections.setdefault(_section_of(key), []).append(key)
    for section, keys in sections.items():
        yield f"## {section}"
        rows = (
            (_code(key.name) + (" †" if key.may_change_on_resume else ""), default(key), _text(key))
            for key in keys
        )
        yield _table(("Key", "Default", "Meaning"), rows)


def _section_of(key: Key) -> str:
    return key.preset if key.preset and key.name.startswith("env.") else key.name.split(".")[0]


def _text(key: Key) -> str:
    return _escaped(key.meaning if key.name.startswith("env.") else key.meaning_with_preset)


def _as_written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _presets_page() -> Iterator[str]:
    yield "# Presets"
    yield (
        "A preset sets several keys at once, and is chosen as in `algo=ppo`. "
        "`agent-trainer explain algo=ppo` prints its file. "
        "[Configuration](../configuration.md#presets) says how presets combine, "
        "and how to write your own."
    )
    for group, presets in itertools.groupby(all_presets(), lambda preset: preset.group):
        yield f"## {group}"
        rows = ((_code(preset.choice), _escaped(preset.description)) for preset in presets)
        yield _table(("Preset", "Description"), rows)


def _metrics_page() -> Iterator[str]:
    yield "# Metrics"
    yield (
        "A run's `metrics.jsonl` has one object for each step. What was not measured is null or "
        "absent, and never 0. `agent-trainer explain METRIC` prints a metric's entry. A name in "
        "`<angle brackets>` varies, and `{a,b}` stands for `a` and for `b`."
    )
    yield (
        "In a mix, the metrics of episodes, evaluations and groups also stand under each task's "
        "name, as in `train/lake/success`. A task's parts have those of episodes, as in "
        "`train/solver/success` for a challenger."
    )
    for group in metric_groups():
        yield from filter(None, [f"## {group.title}", group.about])
        rows = ((_code(metric.pattern), metric.meaning) for metric in group.metrics)
        yield _table(("Metric", "Meaning"), rows)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *rows])


def _code(text: str) -> str:
    return f"`{text}`"


def _escaped(text: str) -> str:
    """A YAML comment is plain text, in which Markdown must not find tags, emphasis or columns."""
    return re.sub(r"[*|]", r"\\\g<0>", text).replace("<", "&lt;")


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
