"""`agent-trainer explain`: what a key, a section, a preset or a metric means."""

import argparse
import json
import re

from agent_trainer import console
from agent_trainer.config.compose import preset_values
from agent_trainer.errors import UserError, nearest
from agent_trainer.reference.keys import TASK_PREFIX, Key, all_keys
from agent_trainer.reference.metrics import find_metric, metric_groups
from agent_trainer.reference.presets import all_presets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        help="a key such as algo.kl_coef, a section such as rollout, a preset such as algo=ppo, "
        "or a metric such as train/entropy",
    )


def run(options: argparse.Namespace) -> int:
    name, keys = options.name.lstrip("+"), all_keys()
    presets = {preset.choice: preset for preset in all_presets()}
    key_name = re.sub(r"^tasks\.[^.]+\.", TASK_PREFIX, name.partition("=")[0])
    named = [key for key in keys if key.name == key_name or _holds(key, key_name)]
    members = [key for key in keys if key.name.startswith(f"{name}.")]
    if name in presets:
        file = presets[name].file
        console.say(f"{name} is this file, {file}:\n\n{file.read_text(encoding='utf-8').strip()}")
    elif named or members:
        for key in named:
            console.say(_explanation(key))
        if members:
            console.say_definitions((key.name, key.meaning_with_preset) for key in members)
    elif found := find_metric(name):
        group, metric = found
        console.say("\n\n".join(filter(None, [f"{name}: {metric.meaning}", group.about])))
    else:
        metrics = (metric.pattern for group in metric_groups() for metric in group.metrics)
        known = [*presets, *(key.name for key in keys), *metrics]
        raise UserError(f"{name} is no key, section, preset or metric. {nearest(name, known)}")
    return 0


def _holds(key: Key, name: str) -> bool:
    """Whether the name is an entry of a key that takes any, as `model.template_args` does."""
    return key.default == "{}" and key.name != "tasks" and name.startswith(f"{key.name}.")


def _explanation(key: Key) -> str:
    lines = [f"{key.name}: {key.meaning}"]
    if key.preset and key.default:
        lines.append(f"  It comes with {key.preset}, which sets it to {key.default}.")
    elif key.name.startswith(TASK_PREFIX):
        lines.append(f"  Its default is {key.default}.")
    elif key.name in (base := preset_values("experiment=base")):
        ours, demos = (json.dumps(values[key.name]) for values in (base, preset_values()))
        differing = f"It is {ours} under experiment=base, and {demos} in the default demo."
        lines.append(f"  Its default is {ours}." if ours == demos else f"  {differing}")
    if key.may_change_on_resume:
        lines.append("  It may change when a training run is resumed.")
    else:
        lines.append("  A command with another value does not resume the same training run.")
    return "\n".join(lines)
