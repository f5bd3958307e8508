"""Groups runs into conditions. The runs of one condition differ only in their seed."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.compare.intervals import Counts
from analysis.maps import readings
from analysis.reader import InputError
from analysis.runs import Run, read_settings
from analysis.summary import Summary, Tally

_INCIDENTAL = (
    *("run.", "cluster.", "learner.", "sampler.", "log.", "check.", "gateway.", "model.device"),
    *("eval.capacity_share", "rollout.max_concurrent", "rollout.max_processes"),
    *("rollout.env_timeout", "rollout.task_timeout", "model.lora.adapter_only"),
    *("diagnostics.", "replay."),
)
# The first release lacks these keys, and behaved as these values do.
_NEUTRAL = {"rollout.reply_format": "answer", "filter.scale_advantages": "none"}
_DECISIVE = ("run.fork_from", "sampler.base_url", "gateway.collection")
_OF_EVALUATION = (
    "sampler.base_url",
    *("mode", "env.", "tasks.", "eval.", "model.path", "model.dtype", "model.chat", "model.templ"),
    *("rollout.max_turns", "rollout.history", "rollout.max_reply", "rollout.max_context"),
    *("rollout.require_think", "rollout.reply_format", "rollout.source"),
    *("rollout.opponent", "rollout.eval_opponents"),
    "skill.",
)
_OF_THE_TEST = ("env.", "tasks.", "rollout.max_turns", "rollout.eval_opponents", "eval.temperature")
_NOT_OF_THE_TEST = (
    *(".map_reward", ".remembered_map", ".history_turns"),
    *("weight", ".schedule", ".schedule_steps"),
)


@dataclass(frozen=True)
class Result:
    """A run's last evaluation."""

    run: Run
    settings: dict[str, Any]  # The settings that define its condition.
    seed: int  # The training run's seed if that is known, and otherwise this run's.
    counts: Counts
    silent: Counts  # The boards of tasks in which no episode said whether it succeeded.
    failed: int  # Episodes that ended in an error, which `counts` leaves out.
    unjudged: int  # Episodes that got no verdict, which it leaves out too.
    reported: float | None  # Its `eval/success`, which may cover other episodes than its rows do.
    opponents: frozenset[str]
    summary: Summary
    source: Path | None  # The training run that an evaluated model is from.


@dataclass(frozen=True)
class Condition:
    name: str
    results: list[Result]  # By seed.
    judged_tasks: set[str]  # Those in which any run that took the same test reported success.

    @property
    def settings(self) -> dict[str, Any]:
        return self.results[0].settings

    @property
    def seeds(self) -> list[int]:
        return [result.seed for result in self.results]

    @property
    def counts(self) -> list[Counts]:
        """By seed. In a task that is known to report success, silence is failure."""
        return [
            {**own.counts, **{b: n for b, n in own.silent.items() if b[0] in self.judged_tasks}}
            for own in self.results
        ]

    @property
    def trained(self) -> bool:
        return self.settings["mode"] == "train"


def read_conditions(paths: Sequence[Path]) -> list[Condition]:
    groups: dict[str, list[Result]] = {}
    for path in dict.fromkeys(path.resolve() for path in paths):
        result = _read(path)
        groups.setdefault(_identity(result.settings), []).append(result)
    pools = [sorted(own, key=lambda r: r.seed) for own in groups.values()]
    return [
        Condition(name, pool, _judged_tasks(pool, pools))
        for name, pool in zip(_names(pools), pools, strict=True)
    ]


def differences_of_test(pools: Sequence[list[Result]]) -> list[str]:
    """What makes the evaluations of these conditions unlike: keys, or who the opponents were."""
    keys = differing([pool[0].settings for pool in pools])
    keys = [k for k in keys if k.startswith(_OF_THE_TEST) and not k.endswith(_NOT_OF_THE_TEST)]
    opponents = {frozenset(name for one in pool for name in one.opponents) for pool in pools}
    return keys or (["their opponents differ"] if len(opponents) > 1 else [])


def _judged_tasks(pool: list[Result], pools: Sequence[list[Result]]) -> set[str]:
    """A task may report only its wins, so a condition that never wins it cannot show its losses."""
    peers = (other for other in pools if not differences_of_test([pool, other]))
    return {task for other in peers for result in other for task, _ in result.counts}


def differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    keys = sorted({key for own in settings for key in own})
    return [k for k in keys if len({_text(own.get(k)) for own in settings if applies(k, own)}) > 1]


def applies(key: str, settings: dict[str, Any]) -> bool:
    """Whether a key matters to a run. Training keys do not matter to an evaluation."""
    return settings["mode"] == "train" or key.startswith(_OF_EVALUATION)


def _read(path: Path) -> Result:
    run = Run.read(path)
    if not {"run.seed", "run.name", "mode"} <= run.settings.keys() or "evaluation" not in run.files:
        raise InputError(
            f"{path} is not a run folder with an evaluation: give the folder that holds "
            "config.yaml, and evaluate a run that has none with mode=eval"
        )
    step, file = max(run.files["evaluation"].items())
    tally, outcomes, opponents = Tally(), {}, set[str]()
    for turn in readings(file):
        tally.add(turn)
        row = turn.row
        opponents.update((row.get("opponents") or {}).values())
        if row.get("error") is None and not row.get("unjudged"):
            board = str(row.get("task")), str(row.get("problem_id"))
            outcomes[row["episode_id"]] = board, row.get("success")
    # Some tasks report success only at their end, so once an episode does, silence is failure.
    judged = {task for (task, _), success in outcomes.values() if success is not None}
    played = Counter(board for board, _ in outcomes.values())
    solved = Counter(board for board, success in outcomes.values() if success)
    # An episode that failed before its first turn has no row.
    failed = int(run.series("eval/failed_episodes").get(step, tally.failed_episodes))
    settings = _condition(run.folder, run.settings)
    if settings["mode"] == "train":
        settings["run.steps"] = step
    source = _source(path, run.settings.get("model.path")) if settings["mode"] == "eval" else None
    seed = (read_settings(source[0]) if source else run.settings)["run.seed"]
    return Result(
        run=run,
        settings=settings,
        seed=seed,
        counts={board: (solved[board], n) for board, n in played.items() if board[0] in judged},
        silent={board: (0, n) for board, n in played.items() if board[0] not in judged},
        failed=failed,
        unjudged=int(run.series("eval/unjudged_episodes").get(step, 0)),
        reported=run.series("eval/success").get(step),
        opponents=frozenset(opponents),
        summary=tally.summary(step),
        source=source[0] if source else None,
    )


def _condition(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that define a run's condition.

    A model from one of our runs is named by that run's condition, so that seeds still pool.
    """
    own = {
        key: value
        for key, value in settings.items()
        if applies(key, settings) and (key in _DECISIVE or not key.startswith(_INCIDENTAL))
        if not any(key.endswith(end) and value == usual for end, usual in _NEUTRAL.items())
    }
    for key in ("model.path", "run.fork_from"):
        if source := _source(folder, settings.get(key)):
            trained = read_settings(source[0])
            digest = zlib.crc32(_identity(_condition(source[0], trained)).encode()) % 2**16
            own[key] = "/".join((f"{trained['run.name']}-{digest:04x}", *source[1].parts[:2][-1:]))
    return own


def _source(run: Path, setting: Any) -> tuple[Path, Path] | None:
    """The run folder that a path setting points into, and the path within that folder.

    It also looks beside `run`, since the two folders may have been moved together.
    """
    path = Path(str(setting or ""))
    for folder in (path, *path.parents[:3]) if path.name else ():
        for place in (folder, run.parent / folder.name) if folder.name else ():
            is_run = {"run.name", "run.seed", "mode"} <= read_settings(place).keys()
            if is_run and place.resolve() != run:
                return place.resolve(), path.relative_to(folder)
    return None


def _names(pools: Sequence[list[Result]]) -> list[str]:
    """A name for each condition: the run's name, plus settings that tell equal names apart."""

    def plain(result: Result) -> str:
        settings = result.run.settings
        if settings["mode"] == "eval" and settings.get("eval.agent") != "model":
            return f"{settings.get('eval.agent')} agent"
        local = settings["mode"] == "train" or result.source or not settings.get("model.path")
        return str(settings["run.name"] if local else Path(settings["model.path"]).name)

    firsts, names = [pool[0] for pool in pools], []
    for result in firsts:
        namesakes = [other.settings for other in firsts if plain(other) == plain(result)]
        keys = [key for key in differing(namesakes) if applies(key, result.settings)]
        keys = [key for key in keys if key not in ("mode", "model.path")] or keys
        shown = (f"{key.split('.')[-1]}={show(result.settings.get(key))}" for key in keys[:2])
        names.append(" ".join([plain(result), *shown]))
    return [
        f"{name} #{names[: n + 1].count(name)}" if names.count(name) > 1 else name
        for n, name in enumerate(names)
    ]


def show(value: Any) -> str:
    return value if isinstance(value, str) else _text(value)


def _identity(settings: dict[str, Any]) -> str:
    """The settings as comparable text. A null equals a missing key, as in older runs."""
    return _text({key: value for key, value in settings.items() if value is not None})


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str, separators=(",", ":"), ensure_ascii=False)
