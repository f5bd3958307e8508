"""TextWorld's games: compiled files, or those that one of its challenges generates."""

import argparse
import hashlib
import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import gymnasium

from envs.base import StepResult, reply, wanted_split
from envs.libraries import require

_HELD_OUT_ONE_IN = 5
_CACHE = "~/.cache/agent-trainer/textworld"
_EASIEST: dict[str, dict[str, Any]] = {
    "tw-simple": {"rewards": "dense", "goal": "detailed"},
    "tw-coin_collector": {"level": 1},
    "tw-treasure_hunter": {"level": 1},
}
_FORMAT = "Think inside <think> and </think>, then give one command inside <answer> and </answer>."

_log = logging.getLogger(__name__)


class TextWorldEnv(gymnasium.Env[str, str]):
    """`config/env/textworld.yaml` explains the arguments."""

    def __init__(
        self,
        source: str,
        games: int = 50,
        options: dict[str, Any] | None = None,
        show_commands: bool = True,
    ) -> None:
        self._source, self._shows_commands = source, show_commands
        self._options = _EASIEST.get(source, {}) | (options or {})
        self._game: Any = None
        require("textworld", "textworld")
        challenges, path = require("textworld.challenges", "textworld").CHALLENGES, Path(source)
        if source in challenges:
            self._names = [str(seed) for seed in range(games)]
        else:
            path = path.expanduser()
            files = [path] if path.is_file() else sorted(path.rglob("*.z8"))
            self._names = list(map(str, files))
        self._is_generated = source in challenges
        if not self._names:
            raise ValueError(
                f"there is no game at {source}: give a .z8 file, a folder of them, or one "
                f"of {', '.join(challenges)}"
            )

    def preflight(self) -> None:
        if len(self._names) == 1:
            _log.warning(
                "%s is a single game, so evaluation plays the game that is trained on", self._source
            )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        held_out = self._names[::_HELD_OUT_ONE_IN]
        training = [name for n, name in enumerate(self._names) if n % _HELD_OUT_ONE_IN]
        names = training if training and wanted_split(options) == "train" else held_out
        name = names[(seed or 0) % len(names)]
        self.close()
        textworld = require("textworld", "textworld")
        wanted = ("admissible_commands", "policy_commands", "objective", "description", "won")
        infos = textworld.EnvInfos(**dict.fromkeys(wanted, True))
        self._game = textworld.start(self._generated(name) if self._is_generated else name, infos)
        self._state, self._score = self._game.reset(), 0
        self.system_prompt = f"Play this text adventure. {self._state['objective']}\n{_FORMAT}"
        return self._observe(self._state["description"]), {"problem_id": name, "success": False}

    def step(self, action: str) -> StepResult:
        """Runs a command only if it is admissible, since interpreter commands can write files."""
        if (command := " ".join(action.lower().split())) not in (known := self._commands()):
            return self._observe("You cannot do that."), 0.0, False, False, {"invalid_action": True}
        self._state, score, done = self._game.step(known[command])
        reward, self._score = score - self._score, score
        text = self._state.feedback.rpartition("\n>")[0] or self._state.feedback  # No status line.
        return self._observe(text), float(reward), done, False, {"success": self._state["won"]}

    def legal_actions(self) -> list[str]:
        return list(self._state["admissible_commands"])

    def optimal_action(self) -> str | None:
        return next(iter(self._state["policy_commands"] or ()), None)

    def teacher(self) -> str:
        return reply("Follow the quest.", self.optimal_action() or "look")

    def close(self) -> None:
        if self._game:
            self._game.close()
            self._game = None

    def _commands(self) -> dict[str, str]:
        return {command.lower(): command for command in self.legal_actions()}

    def _observe(self, text: str) -> str:
        commands = f"\nCommands: {', '.join(self.legal_actions())}" if self._shows_commands else ""
        return text.strip() + commands

    def _generated(self, seed: str) -> str:
        """The game's file. Compiling takes seconds, so it is kept for later runs."""
        textworld = require("textworld", "textworld")
        recipe = json.dumps([textworld.__version__, self._options, seed], sort_keys=True)
        name = f"{self._source}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"
        if (path := Path(_CACHE, f"{name}.z8").expanduser()).exists():
            return str(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        _, make, add_arguments = textworld.challenges.CHALLENGES[self._source]
        add_arguments(parser := argparse.ArgumentParser())
        defaults = {action.dest: action.default for action in parser._actions}
        if unknown := self._options.keys() - defaults.keys():
            raise ValueError(f"{self._source} has no option {min(unknown)}: see tw-make --help")
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            settings = textworld.GameOptions()
            settings.seeds, settings.path = int(seed), str(Path(scratch, path.name))
            textworld.generator.compile_game(make(defaults | self._options, settings), settings)
            for suffix in (".json", ".z8"):  # The game comes last, as the sign that both are there.
                Path(settings.path).with_suffix(suffix).replace(path.with_suffix(suffix))
        return str(path)
