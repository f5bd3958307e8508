"""One episode with all its texts, as the page shows it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from analysis.failures.sokoban import positions
from analysis.maps import Reading, naming_broken_boards
from analysis.reader import Row
from analysis.replays import checksum

_EPISODE_FIELDS = ("end_reason", "error", "outcome", "opponents", "parent_id")
_TURN_FIELDS = (
    *("turn", "input", "parent_turn", "output", "action", "sent_action", "role", "shared"),
    *("reward", "reward_breakdown", "finish_reason", "failure_cause"),
    *("weight_version", "advantage", "kl"),
)
_INFO_CHARACTERS = 2000


def episode_record(rows: Sequence[Row], replays: Mapping[str, list[Row]]) -> dict[str, Any]:
    """One episode's data for the page. `replays` holds all the run's replays, by episode id."""
    name, boards = str(rows[0]["episode_id"]), positions(rows) or []
    with naming_broken_boards(f"episode {name}"):
        turns = [_turn(Reading.of(row)) for row in rows]
    return {
        **{field: rows[0].get(field) for field in _EPISODE_FIELDS},
        "turns": turns,
        "final_board": boards[-1].rows() if len(boards) > len(rows) else None,
        "replays": [one for one in replays.get(name, ()) if one["checksum"] == checksum(rows)],
    }


def _turn(turn: Reading) -> dict[str, Any]:
    record = {name: turn.row[name] for name in _TURN_FIELDS if turn.row.get(name) is not None}
    if written := turn.written:
        record |= {"map": written, "wrong": sorted(turn.wrong_cells)}
        record["guessed"] = sorted(turn.right_guesses)
    if truth := turn.truth:
        view = [
            "".join(symbol if (r, c) in truth.in_view else " " for c, symbol in enumerate(line))
            for r, line in enumerate(truth.board)
        ]
        return record | {"board": truth.board, "view": view}
    if info := turn.row.get("info"):
        record["info"] = json.dumps(info, ensure_ascii=False)[:_INFO_CHARACTERS]
    return record
