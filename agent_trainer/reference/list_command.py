"""`agent-trainer list`: the presets of a group, the keys, the metrics or the stored runs."""

import argparse
import re
from pathlib import Path

from agent_trainer import console
from agent_trainer.reference.keys import all_keys
from agent_trainer.reference.metrics import metric_groups
from agent_trainer.reference.presets import all_presets
from agent_trainer.reference.stored_runs import describe_runs

GROUPS = {
    "experiments": "experiment",
    "environments": "env",
    "algorithms": "algo",
    "models": "model",
    "samplers": "sampler",
    "clusters": "cluster",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="WHAT")
    for kind, group in GROUPS.items():
        kinds.add_parser(kind, help=f"the presets that {group}= chooses")
    kinds.add_parser("keys", help="every config key")
    kinds.add_parser("metrics", help="every metric")
    runs = kinds.add_parser("runs", help="the stored runs, with the latest last")
    runs.add_argument("folder", nargs="?", type=Path, default=Path("runs"), help="default: runs")


def run(options: argparse.Namespace) -> int:
    if options.kind == "runs":
        console.say(describe_runs(options.folder.expanduser()))
    elif options.kind == "keys":
        console.say_definitions((key.name, key.meaning_with_preset) for key in all_keys())
    elif options.kind == "metrics":
        metrics = (metric for group in metric_groups() for metric in group.metrics)
        console.say_definitions((one.pattern, _first_sentence(one.meaning)) for one in metrics)
    else:
        presets = (one for one in all_presets() if one.group == GROUPS[options.kind])
        console.say_definitions((one.choice, _first_sentence(one.description)) for one in presets)
    return 0


def _first_sentence(text: str) -> str:
    return re.split(r"(?<!\bDr\.)(?<=\.) ", text)[0]
