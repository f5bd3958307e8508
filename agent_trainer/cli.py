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
from agent_trainer.config.compose import presets
from agent_trainer.config.consistency import warn_of_idle_overrides
from agent_trainer.config.overrides import CONFIG_DIR
from agent_trainer.config.schema import Config
from agent_trainer.environment_variables import set_library_defaults
from agent_trainer.errors import UserError
from agent_trainer.sweep import load_sweep


class _Subcommand(NamedTuple):
    """Its module has `add_arguments(parser)`, and `run(options)`, which returns the exit status."""

    module: str  # Imported only when it runs, since it may need torch.
    summary: str


_SUBCOMMANDS = {
    "gpu-check": _Subcommand("agent_trainer.gpu_check.command", "try the GPU code on this GPU"),
    "merge": _Subcommand("agent_trainer.commands.merge", "make one model of a LoRA checkpoint"),
    "slurm": _Subcommand("agent_trainer.job_scripts", "write the SLURM job scripts to a folder"),
}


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
        for command in load_sweep(overrides, options.config_dir) if options.multirun else [alone]:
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
    groups = "\n".join(f"  {group}={'|'.join(names)}" for group, names in presets().items())
    others = "\n".join(f"  {name:<12}{one.summary}" for name, one in _SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        description="Train a language-model agent by reinforcement learning.",
        epilog=f"modes:\n  mode=train|eval|collect|replay|check\n\n"
        f"subcommands, which come first and have a --help of their own:\n{others}\n\n"
        f"presets:\n{groups}\n\nEvery key is explained in {CONFIG_DIR}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="also +key=value and ++key=value"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep, as in run.seed=0,1,2")
    parser.add_argument("--cfg", choices=["job"], help="print the resolved config and exit")
    parser.add_argument(
        "--config-dir", help="a folder of your own presets, such as DIR/experiment/NAME.yaml"
    )
    parser.add_argument("-cn", "--config-name", help="for RAGEN's command lines")
    parser.add_argument("--version", action="version", version=__version__)
    return parser
