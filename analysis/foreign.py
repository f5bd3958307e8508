"""Converts RAGEN's and verl's dumps, which can hold whole conversations, to one-turn rows."""

import re
from collections import Counter
from typing import Any

from envs.sokoban.board import MOVES
from envs.sokoban.maps import map_rows

# A role on a line of its own is what is left of a chat template once special tokens are dropped.
_ROLE = re.compile(
    r"(?:^|<\|im_start\|>|<\|start_header_id\|>|(?<=[>.]))(system|user|assistant)"
    r"(?:<\|end_header_id\|>)?\n",
    re.M,
)
_END_OF_TURN = re.compile(r"<\|(?:im_end|eot_id)\|>")
_POSITION = re.compile(r"Position: \((\d{1,4}), *(\d{1,4})\)(?: *\| *Step: (\d{1,9}).*)?")
_ANSWER = re.compile(r"<answer>([^<]*)</answer>")


def is_foreign(row: dict[str, Any]) -> bool:
    return "turn" not in row and "format_version" not in row


class ForeignRows:
    """Converts the rows of one file, which must be given in order."""

    def __init__(self) -> None:
        self._known: set[int] = set()
        self._turns: Counter[str | int] = Counter()
        self._count = 0

    def convert(self, row: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the row in our format, or None for a duplicate that only padded a batch.

        Duplicates can be detected only in rows that have episode ids.
        """
        self._count += 1
        if (episode := row.get("episode_id")) is None:
            episode, turn = f"row {self._count}", 0
        elif (identity := hash((episode, row["input"], row["output"]))) in self._known:
            return None
        else:
            self._known.add(identity)
            turn = self._turns[episode]
            self._turns[episode] += 1
        prompt, reply = _split(row["input"], row["output"])
        marks = [mark for mark in _ROLE.finditer(prompt) if mark[1] == "user"]
        status = _last(_POSITION, prompt, marks[-1].end() if marks else 0)
        on_board = bool(status) or "MAP:" in prompt + reply or "Boxes on target:" in prompt
        return {
            "foreign": True,
            "episode_id": episode,
            "turn": int(status[3]) if status and status[3] else turn,
            "input": prompt,
            "output": reply,
            "action": _action(reply, on_board),
            "score": row.get("score"),
            "on_board": on_board,
            "size": _example_size(prompt[: marks[0].start()] if marks else prompt),
            "position": (int(status[1]), int(status[2])) if status else None,
        }


def _split(given: str, output: str) -> tuple[str, str]:
    """The prompt and the reply of the last turn."""
    marks = list(_ROLE.finditer(output))
    ends = [*(mark.start() for mark in marks[1:]), len(output)]
    replies = [(m.end(), end) for m, end in zip(marks, ends, strict=False) if m[1] == "assistant"]
    whole = bool(marks) and (not output[: marks[0].start()].strip() or output.strip() in given)
    if marks and not whole:
        # The output starts with a reply, and may end with a turn that never came.
        replies = [(0, marks[0].start()), *(r for r in replies if output[r[0] :].strip())]
    if replies:
        start, end = replies[-1]
        reply = _END_OF_TURN.split(output[start:end])[0].rstrip()
        return ("" if whole else given) + output[:start], reply
    start = max(0, output.rfind("<think>"))
    # An observation after the last block means that the block is not this turn's.
    closed = output.find("</think>", start) if "<think>" in output else 0
    if closed >= 0 and (later := _last(_POSITION, output, closed)) and later[3]:
        start = later.end()
    before = output[:start]
    return before if _POSITION.search(before) else given + before, output[start:]


def _example_size(instructions: str) -> int | None:
    maps = (map_rows(f"MAP:{part}") for part in instructions.split("MAP:")[1:])
    return next((len(rows) for rows in maps if set(map(len, rows)) == {len(rows)} != {3}), None)


def _action(reply: str, on_board: bool) -> str | None:
    answer = _last(_ANSWER, reply)
    action = answer[1].strip() if answer else ""
    moves = all(part.strip().capitalize() in MOVES for part in action.split("||"))
    return action if action and (moves or not on_board) else None


def _last(pattern: re.Pattern[str], text: str, start: int = 0) -> re.Match[str] | None:
    return next(reversed(list(pattern.finditer(text, start))), None)
