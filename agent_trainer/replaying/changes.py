"""Changes to an episode's past, each beside the unchanged branch that it is compared with."""

from dataclasses import dataclass
from typing import Any

from agent_trainer.config.schema import ReplayConfig
from agent_trainer.data.gym_task import GymTask
from agent_trainer.data.task import Task
from agent_trainer.errors import UserError
from agent_trainer.rollout import reply_format
from agent_trainer.rollout.branch import Branch
from agent_trainer.trajectory import Episode, Turn
from envs.sokoban.maps import corrected, through_map


@dataclass(frozen=True)
class Trial:
    what: str
    turn: int
    changed: Branch
    unchanged: Branch


def trial_of(settings: ReplayConfig, task: Task, episode: Episode) -> Trial | None:
    """The change to try, or None if none is asked for or there is no wrong map to correct."""
    turn, count = settings.turn, len(episode.turns)
    if turn is not None and turn >= count:
        raise UserError(f"episode {episode.id} has the turns 0 to {count - 1}: lower replay.turn")
    if settings.correct_map:
        return _corrected_map(episode, turn)
    if turn is None:
        return None
    what, reply = "another reply", settings.reply or ""
    if settings.action is not None:
        what, reply = f"the action {settings.action}", _acting(task, episode, turn, settings.action)
    return Trial(what, turn, Branch(episode, turn + 1, {turn: reply}), Branch(episode, turn + 1))


def _acting(task: Task, episode: Episode, turn: int, action: str) -> str:
    if not isinstance(task, GymTask):
        raise UserError(f"{task.name} has replies and no actions: give replay.reply instead")
    if task.limits.reply_format == "raw":
        return action
    before = episode.turns[turn]
    reply = reply_format.with_action(before.output, action)
    is_readable = reply_format.parse_action(reply, task.limits.require_think, before.prompt)
    return reply if is_readable else reply_format.bare_reply(action)


def _corrected_map(episode: Episode, turn: int | None) -> Trial | None:
    """A trial with the maps corrected up to `turn`, by default the first turn with a wrong one.

    The model continues from the end of that turn's map, so it chooses its plan and move anew.
    """
    turns = episode.turns
    if not all({"board", "seen"} <= one.info.keys() for one in turns):
        raise UserError(
            'replay.correct_map needs the true board, as info["board"] and info["seen"], and this '
            "episode has none: give replay.reply instead"
        )
    right = dict(enumerate(map(_with_right_map, turns)))
    wrong = [number for number, reply in right.items() if reply != turns[number].output]
    if not wrong or (turn is not None and turn < wrong[0]):
        return None
    turn = wrong[0] if turn is None else turn
    earlier = {number: right[number] for number in wrong if number < turn}
    board, symbols = _board(turns[turn].info)
    changed = Branch(episode, turn, earlier, through_map(right[turn], board, symbols))
    unchanged = Branch(episode, turn, {}, through_map(turns[turn].output, board, symbols))
    return Trial("the map corrected", turn, changed, unchanged)


def _with_right_map(turn: Turn) -> str:
    marks, (board, symbols) = turn.info["seen"], _board(turn.info)
    seen = {(r, c) for r, row in enumerate(marks) for c, mark in enumerate(row) if mark == "1"}
    return corrected(turn.output, board, seen, symbols)


def _board(info: Any) -> tuple[list[str], str]:
    return info["board"], info.get("map_symbols", "")
