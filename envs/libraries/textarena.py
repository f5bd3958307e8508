"""Any game of TextArena, for one player or for several."""

import difflib
import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import gymnasium

from envs.base import Outcome
from envs.libraries import require, without_reasoning

_MOST_PLAYERS = 15
_LIST_OF_MOVES = re.compile(r"(?:available|valid) (?:moves|actions)(?: are)?:(.*)", re.I)
_DIRECTIONS = ["[up]", "[down]", "[left]", "[right]"]

# For games whose messages do not list the legal moves. Each function takes the game's state.
_MOVES: dict[str, Callable[[dict[str, Any]], list[str]]] = {
    "2048": lambda _: _DIRECTIONS,
    "Sokoban": lambda _: _DIRECTIONS,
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
        self._moves_of = _MOVES.get(game.partition("-v")[0])
        self.player_names = [f"player_{n}" for n in range(self._count)] if self._count > 1 else []
        if lists_moves or self._moves_of:
            self.legal_actions, self.teacher = self._legal_actions, self._random_move

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._game = _make(self._id, self._options)
        self._game.reset(num_players=self._count, seed=seed)
        self._rules: dict[int, str] = {}
        self._listed: dict[int, list[str]] = {}
        return self._observe()

    def system_prompt(self) -> str:
        """The rules stand here, so that a window over the history never drops them."""
        return self._rules[self._game.state.current_player_id]

    def step(self, action: str) -> Outcome:
        state = self._game.state
        mover = state.current_player_id
        done, _ = self._game.step(without_reasoning(action))
        invalid = bool(getattr(state, "error_count", 0) or state.game_info[mover]["invalid_move"])
        if not done:
            observation, info = self._observe()
            return observation, 0.0, False, False, info | {"invalid_action": invalid}
        rewards, results = self._game.close()
        reason = str(results[mover].get("reason") or "")
        info = {"invalid_action": invalid, "reason": reason}
        if self.player_names:
            info["player_rewards"] = {self.player_names[n]: value for n, value in rewards.items()}
            return reason, 0.0, True, False, info
        return reason, rewards[0], True, False, info | {"success": rewards[0] >= 1 and not invalid}

    def _legal_actions(self) -> list[str]:
        state = self._game.state
        if self._moves_of:
            return self._moves_of(state.game_state)
        return self._listed.get(state.current_player_id, [])

    def _random_move(self) -> str:
        """As a teacher, it shows how a legal move is written, and nothing about good play."""
        return str(self.np_random.choice(self._legal_actions() or ["[pass]"]))

    def _observe(self) -> tuple[str, dict[str, Any]]:
        """What is new to the player whose turn it is. Of several boards, that is the last."""
        state = self._game.state
        player, lines = state.current_player_id, []
        news = [
            (who, text, kind.name) for who, text, kind in state.get_current_player_observation()
        ]
        if player not in self._rules:
            self._rules[player] = news.pop(0)[1] if news and news[0][2] == "PROMPT" else ""
        last_board = max((n for n, one in enumerate(news) if one[2] == "GAME_BOARD"), default=None)
        for index, (sender, text, kind) in enumerate(news):
            if kind == "PLAYER_ACTION" and sender != player:
                lines.append(f"[{state.role_mapping.get(sender, f'Player {sender}')}] {text}")
            elif kind != "PLAYER_ACTION" and (kind != "GAME_BOARD" or index == last_board):
                lines.append(text)
                self._listed[player] = _listed_moves(text) or self._listed.get(player, [])
        info = {"player": self.player_names[player]} if self.player_names else {}
        return "\n".join(lines) or "It is your turn.", info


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
            news = trial.state.get_current_player_observation()
            return count, any(
                _listed_moves(text) for _, text, kind in news if kind.name != "PROMPT"
            )
    raise ValueError(f"{game} does not start ({refusals[0]}): check env.players and env.options")
