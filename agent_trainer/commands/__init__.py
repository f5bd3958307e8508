"""What each mode does, as a few steps over the session."""

from pathlib import Path

from agent_trainer import console, pause
from agent_trainer.commands import check, collect, evaluate, replay, train
from agent_trainer.commands.finding import find_training
from agent_trainer.commands.plan import find_results
from agent_trainer.config.command import Command
from agent_trainer.config.schema import Config
from agent_trainer.session import Session

_MODES = {"train": train.run, "eval": evaluate.run, "collect": collect.run, "check": check.run}


def run(config: Config, command: Command | None = None) -> Path:
    """Does what `config.mode` says, on an event loop of its own. Returns the run folder.

    A replay returns the file of its result.
    """
    return pause.run_until_stopped(lambda: run_async(config, command))


async def run_async(config: Config, command: Command | None = None) -> Path:
    """`run` on the current event loop. With no `command`, a run is found by its settings alone."""
    with console.showing_warnings():
        if config.mode == "replay":
            return await replay.run(config, command.overrides if command else ())
        found = (find_training if config.trains else find_results)(config, command)
        found.announce()
        async with Session.open(found.config) as session:
            await _MODES[config.mode](session, found)
    return found.folder.path
