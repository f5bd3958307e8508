"""Any game of TextArena, for one player or for several."""

import copy
import difflib
import json
import random
import re
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import lru_cache, partial
from typing import Any

import gymnasium

from envs.base import StepResult
from envs.libraries import require, without_reasoning

_MOST_PLAYERS = 15
_INVALID_MOVE_REWARD = -1.0  # TextArena's default.
_LIST_OF_MOVES = re.compile(r"(?:available|valid) (?:moves|actions)(?: are)?:(.*)", re.I)
_DIRECTIONS = ["[up]", "[down]", "[left]", "[right]"]
_ON_A_GRID = ("2048", "FrozenLake", "Sokoban")  # A direction is illegal where it is blocked.
# The names that puzzles give to their measure of progress.
_PROGRESS_METHODS = ("_get_percentage_completion", "_progress", "_calculate_progress")
_WRONGLY_SCORED = {
    "Bandit": "pays more for a worse button",
    "Set": "takes one card, named three times, for a set",
}

# For games whose messages do not list the legal moves. Each function takes the game's state.
_MOVES: dict[str, Callable[[dict[str, Any]], list[str]]] = {
    "ConnectFour": lambda state: [
        f"[col {n}]" for n, c in enumerate(state["board"][0]) if c == "."
    ],
    "Nim": lambda state: [
        f"[{pile} {count + 1}]" for pile, size in enumerate(state["piles"]) for count in range(size)
    ],
}


class TextArenaEnv(gymnasium.Env[str, str]):
    """`config/env/textarena.yaml` explains the arguments."""

    def __init__(
        self, game: str, players: int | None = None, options: dict[str, Any] | None = None
    ) -> None:
        self._id, self._options = game, json.dumps(options or {})
        self._count, lists_moves = _probe(game, self._options, players)
        family = game.partition("-v")[0]
        if fault := _WRONGLY_SCORED.get(family):
            raise ValueError(f"TextArena's {family} {fault}: choose another env.id")
        self._moves_of, self._is_on_a_grid = _MOVES.get(family), family in _ON_A_GRID
        self.player_names = [f"player_{n}" for n in range(self._count)] if self._count > 1 else []
        if lists_moves or self._moves_of or self._is_on_a_grid:
            self.legal_actions, self.teacher = self._legal_actions, self._random_move

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._game = _make(self._id, self._options)
        self._game.reset(num_players=self._count, seed=seed)
        if hasattr(state := self._game.state, "elimination_order"):
            state.step = partial(_step_unless_all_are_out, state, state.step)
        if not hasattr(state, "set_winners"):  # FifteenPuzzle calls it when it is solved.
            state.set_winners = lambda player_ids, reason: state.set_outcome(1, reason)
        self._paid = 0.0
        self._rules: dict[int, str] = {}
        self._listed: dict[int, list[str]] = {}
        return self._observe()

    def system_prompt(self) -> str:
        """The current player's rules. As the system prompt, they outlast any history window."""
        return self._rules[self._game.state.current_player_id]

    def step(self, action: str) -> StepResult:
        state = self._game.state
        mover = state.current_player_id
        state.game_info[mover]["invalid_move"] = False  # A game that goes on never clears it.
        done, _ = self._game.step(without_reasoning(action))
        invalid = _was_invalid(state, mover)
        if not done:
            observation, info = self._observe()
            return observation, self._progress(), False, False, info | {"invalid_action": invalid}
        rewards, results = self._game.close()
        reason = str(results[mover].get("reason") or "")
        info = {"invalid_action": invalid, "reason": reason}
        if self.player_names:
            info["player_rewards"] = {self.player_names[n]: value for n, value in rewards.items()}
            return reason, 0.0, True, False, info
        # After an invalid move, a few games put their reason in the place of the reward.
        reward = _INVALID_MOVE_REWARD if invalid and isinstance(rewards[0], str) else rewards[0]
        info["success"] = reward >= 1 and not invalid
        return reason, reward - self._paid, True, False, info

    def _progress(self) -> float:
        """Pays a puzzle's partial reward as it accrues. The game itself pays only at its end.

        Without it, a player who lasts until `rollout.max_turns` would get less than one who loses.
        """
        names = [name for name in _PROGRESS_METHODS if hasattr(self._game, name)]
        if self.player_names or not names:
            return 0.0
        with redirect_stdout(None):  # LogicPuzzle prints its count.
            before, self._paid = self._paid, getattr(self._game, names[0])()
        return self._paid - before

    def _legal_actions(self) -> list[str]:
        state = self._game.state
        if self._is_on_a_grid:
            return [move for move in _DIRECTIONS if _is_legal(self._game, move)]
        if self._moves_of:
            return self._moves_of(state.game_state)
        return self._listed.get(state.current_player_id, [])

    def _random_move(self) -> str:
        """A random legal move. As the teacher, it shows the format and nothing about good play."""
        return str(self.np_random.choice(self._legal_actions() or ["[pass]"]))

    def _observe(self) -> tuple[str, dict[str, Any]]:
        """The messages that are new to the player to move. Only the latest board is shown."""
        state = self._game.state
        player, lines = state.current_player_id, []
        news = _news(state)
        if player not in self._rules:
            self._rules[player] = news.pop(0)[1] if news and news[0][2] == "PROMPT" else ""
        last_board = max((n for n, one in enumerate(news) if one[2] == "GAME_BOARD"), default=None)
        for index, (sender, text, kind) in enumerate(news):
            if kind == "PLAYER_ACTION" and sender != player:
                lines.append(f"[{state.role_mapping.get(sender, f'Player {sender}')}] {text}")
            elif kind != "PLAYER_ACTION" and (kind != "GAME_BOARD" or index == last_board):
                lines.append(text)
                self._listed[player] = _listed_moves(text) or self._listed.get(player, [])
        info: dict[str, Any] = (
            {"player": self.player_names[player]} if self.player_names else {"success": False}
        )
        return "\n".join(lines) or "It is your turn.", info


def _was_invalid(state: Any, mover: int) -> bool:
    return bool(getattr(state, "error_count", 0) or state.game_info[mover]["invalid_move"])


def _is_legal(game: Any, move: str) -> bool:
    """Tries the move on a copy of the game, and restores the global random state."""
    trial, chance = copy.deepcopy(game), random.getstate()
    trial.step(move)
    random.setstate(chance)
    return not _was_invalid(trial.state, game.state.current_player_id)


def _news(state: Any) -> list[tuple[int, str, str]]:
    """The sender, text and kind of each message that the player to move has not yet had.

    A few games echo a move with these three in another order. Those echoes are left out.
    """
    messages = state.get_current_player_observation()
    return [(sender, text, kind.name) for sender, text, kind in messages if isinstance(text, str)]


def _step_unless_all_are_out(
    state: Any, step: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Ends the game if every player is out, or TextArena would seek the next one for ever."""
    if len(set(state.elimination_order)) == state.num_players and not state.done:
        state.set_winners([], "Every player was eliminated.")
    return step(*args, **kwargs)


def _listed_moves(message: str) -> list[str]:
    """The moves after words such as `Available Moves:`, as the game takes them."""
    lists = _LIST_OF_MOVES.findall(message)
    return re.findall(r"\[[^\[\]]+\]", lists[-1]) if lists else []


def _make(game: str, options: str) -> Any:
    textarena = require("textarena", "textarena")
    if game not in (known := textarena.envs.registration.ENV_REGISTRY):
        [nearest] = difflib.get_close_matches(game, known, n=1, cutoff=0)
        raise ValueError(f"TextArena has no game {game}. Did you mean env.id={nearest}?")
    return textarena.make(game, **json.loads(options))


@lru_cache(maxsize=1024)
def _probe(game: str, options: str, players: int | None) -> tuple[int, bool]:
    """The number of players, and whether the game's own messages list the legal moves.

    TextArena states neither. A game refuses to start with a wrong number, so the fewest are found
    by trying.
    """
    trial, refusals = _make(game, options), []
    for count in [players] if players else range(1, _MOST_PLAYERS + 1):
        try:
            trial.reset(num_players=count, seed=0)
        except (AssertionError, ValueError) as refusal:
            refusals.append(refusal)
        else:
            told = (text for _, text, kind in _news(trial.state) if kind != "PROMPT")
            return count, any(map(_listed_moves, told))
    raise ValueError(f"{game} does not start ({refusals[0]}): check env.players and env.options")
