"""The `agent-trainer` command, which `main.py` also calls."""

import argparse
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from agent_trainer import __version__, console, pause
from agent_trainer.config import ragen
from agent_trainer.config.command import Command
from agent_trainer.config.idle_keys import warn_of_idle_overrides
from agent_trainer.config.schema import Config
from agent_trainer.environment_variables import set_library_defaults
from agent_trainer.errors import UserError
from agent_trainer.sweep import load_sweep


class _Subcommand(NamedTuple):
    """Its module has `add_arguments(parser)`, and `run(options)`, which returns the exit status."""

    module: str  # Imported only when it runs, since it may need torch.
    summary: str


_SUBCOMMANDS = {
    "list": _Subcommand(
        "agent_trainer.reference.list_command",
        "list experiments, environments, algorithms, models, keys or runs",
    ),
    "explain": _Subcommand(
        "agent_trainer.reference.explain_command", "say what a key, a preset or a metric means"
    ),
    "gpu-check": _Subcommand("agent_trainer.gpu_check.command", "try the GPU code on this GPU"),
    "merge": _Subcommand("agent_trainer.commands.merge", "make one model of a LoRA checkpoint"),
    "slurm": _Subcommand("agent_trainer.job_scripts", "write the SLURM job scripts to a folder"),
}

_USUAL_JOBS = """\
Trains a language-model agent by reinforcement learning. The usual jobs:

  the demo       agent-trainer
  your rows      agent-trainer experiment=base env=dataset env.data=rows.jsonl \\
                     env.rewards=[mine.py:exact]
  your own env   agent-trainer experiment=base env=custom env.id=mine.py:Mine
  look first     add mode=check, which shows the prompts and a few replies
  resume         give the same command again; a higher run.steps extends the run
  evaluate       add mode=eval model.path=RUN
  replay a loss  agent-trainer mode=replay replay.run=RUN replay.episode=ID"""


def main(argv: Sequence[str] | None = None) -> int:
    """Takes the command's arguments and returns its exit status.

    Call it in the main thread: it takes over SIGUSR1 and SIGTERM.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments and arguments[0] in _SUBCOMMANDS:
        return _run_subcommand(arguments[0], arguments[1:])
    options = _parser().parse_intermixed_args(arguments)
    pause.listen()
    set_library_defaults()
    try:
        _check_import_path()
        overrides, notes = ragen.translate(options.overrides, options.config_name)
        for note in notes:
            print(f"RAGEN's {note}", file=sys.stderr)
        alone = Command(tuple(overrides), options.config_dir)
        with console.showing_warnings():
            commands = load_sweep(overrides, options.config_dir) if options.multirun else [alone]
        for command in commands:
            config = command.config()
            with console.showing_warnings():
                warn_of_idle_overrides(config, overrides)
            if options.cfg:
                print(_as_yaml(config), end="")
                continue
            from agent_trainer.commands import run  # Imports torch, so mistakes above show at once.

            run(config, command)
    except pause.Paused:
        print("Saved and paused on SIGUSR1. The same command goes on.", file=sys.stderr)
        return pause.EXIT_CODE
    except (UserError, OSError) as error:
        return _failure(error)
    except KeyboardInterrupt as stop:
        print("Interrupted. The same command goes on from the last checkpoint.", file=sys.stderr)
        return pause.TERMINATED_EXIT_CODE if isinstance(stop, pause.Terminated) else 130
    return 0


def _run_subcommand(name: str, arguments: list[str]) -> int:
    set_library_defaults()
    subcommand = _SUBCOMMANDS[name]
    module = importlib.import_module(subcommand.module)
    parser = argparse.ArgumentParser(f"agent-trainer {name}", description=subcommand.summary)
    module.add_arguments(parser)
    try:
        return module.run(parser.parse_args(arguments))
    except (UserError, OSError) as error:
        return _failure(error)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def _failure(error: Exception) -> int:
    print(f"error: {error}", file=sys.stderr)
    return 1


def _check_import_path() -> None:
    """Many projects have an `envs` or an `analysis` of their own."""
    home = Path(__file__).resolve().parents[1]
    for name in ("envs", "analysis"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != home / name:
            raise UserError(
                f"{spec.origin} hides agent-trainer's own {name} package: run the agent-trainer "
                "command with that folder off PYTHONPATH, and name environments by file, "
                "as in env.id=envs/mine.py:Mine"
            )


def _as_yaml(config: Config) -> str:
    settings = config.model_dump(mode="json")
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, explicit_start=True)


def _parser() -> argparse.ArgumentParser:
    subcommands = "\n".join(f"  {name:<11}{one.summary}" for name, one in _SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="agent-trainer",
        usage="%(prog)s [key=value ...] [options]  |  %(prog)s SUBCOMMAND ...",
        description=_USUAL_JOBS,
        epilog=f"subcommands, each with a --help of its own:\n{subcommands}\n"
        "agent-analysis reads runs: why episodes were lost, reports and comparisons.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("overrides", nargs="*", help=argparse.SUPPRESS)
    add("-m", "--multirun", action="store_true", help="sweep, as in run.seed=0,1,2")
    add("--cfg", choices=["job"], help="print the resolved config and exit")
    add("--config-dir", metavar="DIR", help="your own presets, as DIR/experiment/NAME.yaml")
    add("-cn", "--config-name", help=argparse.SUPPRESS)  # RAGEN's command lines have it.
    add("--version", action="version", version=__version__, help="print the version and exit")
    return parser
