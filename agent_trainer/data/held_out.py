"""Which rows of a dataset are held out. A row's own hash decides, and not its place in the file."""

import json
from collections.abc import Iterable, Sequence, Set
from typing import Any

from agent_trainer.data.problems import Problems
from agent_trainer.data.rows import Row
from agent_trainer.plain import plain
from agent_trainer.seeds import derive_seed
from agent_trainer.user_code.fingerprint import fingerprint

_HASHES = 2**63


class RowProblems(Problems):
    def __init__(self, training: list[Row], held_out: list[Row], seed: int, binding: bool) -> None:
        """If `binding`, a stored run refuses to resume once the rows have changed."""
        super().__init__([], 0, seed)
        self._training, self._listed = training, held_out
        rows = [*training, *held_out]
        self._digest = derive_seed(*map(row_hash, rows), len(training))
        self._split = {"digest": self._digest if binding else 0, "held_out": 0}
        self._has_ids = len({str(row["id"]) for row in rows if row.get("id") is not None}) == len(
            rows
        )

    def _evaluated(self, episodes: int) -> int:
        return min(episodes, len(self._listed or ()))

    def _overlaps_training(self, episodes: int, digest: int, held_out: int) -> bool:
        return False

    def _training_keys(self) -> Set[int]:
        return set(problem_keys(self._training))

    def _evaluated_among(self, episodes: int, keys: Set[int]) -> int:
        return count_among((self._listed or [])[:episodes], keys)

    def _name(self, item: Row) -> str:
        return str(item["id"]) if self._has_ids else f"{row_hash(item):016x}"


def row_hash(value: Any) -> int:
    """A hash that ignores the order of columns, and treats a null cell as a missing one."""
    if isinstance(value, dict):
        value = {name: cell for name, cell in value.items() if cell is not None}
    return derive_seed(json.dumps(plain(value, fingerprint), sort_keys=True))


def problem_keys(rows: Sequence[Row]) -> list[int]:
    """A key for each row: the hash of its prompt, or of the whole row if all prompts are equal."""
    keys = [row_hash(row.get("prompt") or row) for row in rows]
    return keys if len(set(keys)) > 1 else list(map(row_hash, rows))


def count_among(rows: Sequence[Row], keys: Iterable[int]) -> int:
    """How many of the rows are problems that have one of these keys."""
    known = set(keys)
    return sum(
        row_hash(row.get("prompt") or row) in known or row_hash(row) in known for row in rows
    )


def hold_out(rows: list[Row], share: float) -> tuple[list[Row], list[Row]]:
    """The training rows and the held-out ones. A share between 0 and 1 leaves neither empty.

    Adding rows moves no other row across the split, except where that keeps a side from being
    empty. If there is only one problem, both sides get it.
    """
    keys = problem_keys(rows)
    distinct, limit = sorted(set(keys)), int(share * _HASHES)
    if 0 < share < 1:
        if len(distinct) == 1:
            return rows, rows
        limit = min(max(limit, distinct[0] + 1), distinct[-1])
    training = [row for row, key in zip(rows, keys, strict=True) if key >= limit]
    return training, in_hash_order(
        [row for row, key in zip(rows, keys, strict=True) if key < limit]
    )


def in_hash_order(rows: list[Row]) -> list[Row]:
    """Sorts rows by hash, so the first `eval.episodes` are a fair sample even of a sorted file."""
    return sorted(rows, key=row_hash)
