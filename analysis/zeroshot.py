"""`analysis zeroshot`: RAGEN's flags for evaluating a model, as a command for the trainer."""

import argparse
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.override_parser.types import Quote, QuotedString

from analysis.reader import InputError
from analysis.runs import read_settings

_RAGEN_DEFAULTS = {
    "eval.episodes": 50,
    "rollout.max_turns": 150,
    "run.seed": 42,
    "rollout.history_turns": None,
    "rollout.max_reply_tokens": 512,
}
_LIKE = (
    *("env.", "tasks.", "eval.episodes", "eval.temperature", "eval.repeats", "run.seed"),
    *("rollout.max_turns", "rollout.history_turns", "rollout.max_reply_tokens"),
    *("rollout.max_context_tokens", "rollout.require_think", "rollout.format_penalty"),
    *("rollout.short_think_penalty", "rollout.reply_format", "rollout.source"),
    *("rollout.opponent", "rollout.eval_opponents"),
)


def launch(options: argparse.Namespace) -> NoReturn:
    """Replaces this process with the trainer, keeping the working folder off its import path."""
    arguments = overrides(options)
    print(f"agent-trainer {shlex.join(arguments)}", file=sys.stderr, flush=True)
    paths = [str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [sys.executable, "-P", "-m", "agent_trainer", *arguments]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": os.pathsep.join(paths)})


def overrides(options: argparse.Namespace) -> list[str]:
    presets, settings = ["experiment=zeroshot"], dict[str, Any](_RAGEN_DEFAULTS)
    if options.like:
        if not (stored := read_settings(options.like)):
            raise InputError(
                f"--like {options.like} is not a run: give the folder with config.yaml"
            )
        settings = {key: value for key, value in stored.items() if key.startswith(_LIKE)}
        presets += ["env=custom"] if "env.id" in settings else []
    flags = {
        "model.path": options.model,
        "eval.episodes": options.n_episodes,
        "rollout.max_turns": options.max_steps,
        "run.seed": options.seed,
        "env.solution_steps": options.min_solution_steps,
        "run.dir": options.output,
        "sampler.base_url": options.base_url,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    if (window := options.max_context_window) is not None:
        given["rollout.history_turns"] = None if window == -1 else window
    named = {*given, *(override.lstrip("+").partition("=")[0] for override in options.overrides)}
    if named & {"env", "experiment"}:
        if options.like:
            raise InputError("--like chooses the task: change it by keys, such as env.prompt=full")
        del settings["rollout.max_turns"]  # RAGEN's default suits only Sokoban.
    # The tasks of a mix have copies of the limits, which would win over the run's.
    copies = {
        key for key in settings if key.startswith("tasks.") and key.split(".", 2)[-1] in named
    }
    settings = {key: value for key, value in settings.items() if key not in copies} | given
    if options.base_url:
        presets.append("sampler=api")
    if (devices := options.tensor_parallel_size) > 1:
        if options.base_url:
            raise InputError("--tensor_parallel_size has no effect with --base_url: leave one out")
        presets += ["sampler=vllm", "cluster=ray", "model.dtype=bfloat16"]
        settings |= {"sampler.tensor_parallel": devices, "cluster.learners": devices}
    return [*presets, *(f"{k}={_literal(v)}" for k, v in settings.items()), *options.overrides]


def _literal(value: Any) -> str:
    """Writes a value in Hydra's override grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_literal(own)}" for key, own in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    return QuotedString(value.replace("${", "\\${"), Quote.double).with_quotes()
