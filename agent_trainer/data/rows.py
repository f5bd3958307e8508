"""A dataset's rows, from a file, the hub or Python, checked and with their prompts in one form."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from agent_trainer.chat.messages import read_messages
from agent_trainer.config.python_call import ArrowRows
from agent_trainer.data.prompt_template import PromptTemplate
from agent_trainer.errors import UserError
from agent_trainer.plain import plain
from agent_trainer.rollout.rewards import OFFERED
from agent_trainer.user_code.given import is_given
from agent_trainer.user_code.loading import load
from envs.tables import (
    SUMMARY_ROW,
    NoHeaderError,
    Rows,
    column_name,
    is_from_arrow,
    read_rows_as_named,
    without_padding,
)

Row = dict[str, Any]

_PROMPT_FIX = (
    'a column named prompt is needed: rename one, or name it as in "env.prompt={question}"'
)


_log = logging.getLogger(__name__)


def read_dataset(
    data: str,
    key: str,
    subset: str | None,
    split: str,
    needs_prompt: bool,
    template: PromptTemplate | None = None,
) -> list[Row]:
    """Reads and checks a dataset's rows. Every row gets every column, with None for a gap.

    `key` names the setting, for messages. Under a `template`, a row's `prompt` holds only the cells
    that will fill it, so that rewording the template holds out the same rows.
    """

    def is_header(names: Collection[str]) -> bool:
        """Whether a line names the prompt's columns, or, if none is needed, is well split.

        A single name that still holds a delimiter was split at the wrong one.
        """
        if template:
            return template.fits(names)
        is_cut = len(names) > 1 or not set("".join(names)) & set(";\t|")
        return "prompt" in names or (is_cut and not needs_prompt)

    try:
        if is_given(data):
            table = load(data, key)
            placed, is_padded = _from_python(table), isinstance(table, ArrowRows)
        else:
            placed = read_rows_as_named(data, subset, split, is_header)
            is_padded = is_from_arrow(data)
        if template:
            rows = [_for_template(place, row, template) for place, row in placed]
        else:
            rows = [_checked(place, row, needs_prompt, is_padded) for place, row in placed]
    except NoHeaderError as error:
        wanted = f"env.prompt names {', '.join(template.columns)}" if template else _PROMPT_FIX
        raise UserError(f"{key}: {error.finding}, but {wanted}") from error
    except ValueError as error:
        raise UserError(f"{key}: {error}") from error
    if not rows:
        raise UserError(f"{key} holds no rows")
    _warn_of_odd_prompts(key, rows)
    columns = dict.fromkeys(name for row in rows for name in row)
    if taken := [name for name in columns if name in (*OFFERED, "environments")]:
        raise UserError(
            f"{key} has a column {taken[0]}, which is also an argument of rewards: rename it"
        )
    return [columns | row for row in rows]


def _warn_of_odd_prompts(key: str, rows: list[Row]) -> None:
    """Warns of what may be a spreadsheet's row of totals or of units, and not a problem."""

    def texts(row: Row) -> list[str]:
        prompt = row.get("prompt")
        cells = prompt.values() if isinstance(prompt, dict) else [prompt]
        return [cell.strip() for cell in cells if isinstance(cell, str)]

    for label in filter(SUMMARY_ROW.fullmatch, texts(rows[-1])):
        _log.warning("the last row of %s says %r: remove it, unless it is a problem", key, label)
    if gaps := [number for number, row in enumerate(rows, 1) if "" in texts(row)]:
        _log.warning(
            "%d row(s) of %s have an empty cell that env.prompt uses, and the first is row %d",
            *(len(gaps), key, gaps[0]),
        )


def _from_python(table: Any) -> Rows:
    if isinstance(table, Mapping):
        names = ", ".join(map(str, list(table)[:8]))
        raise ValueError(f"it maps {names} to values: give one split of it, or a list of dicts")
    if not isinstance(table, Iterable):
        raise ValueError(f"it is a {type(table).__name__}: give a list of dicts, or a file's path")
    for number, row in enumerate(table, 1):
        if not isinstance(row, Mapping):
            raise ValueError(
                f'row {number} is a {type(row).__name__}: make it a dict, as in {{"prompt": …}}'
            )
        yield f"row {number}", {str(name): value for name, value in row.items()}


def _for_template(place: str, row: Row, template: PromptTemplate) -> Row:
    others = {name: cell for name, cell in row.items() if column_name(name) not in ("", "prompt")}
    try:
        return {"prompt": template.cells(row), **others}
    except ValueError as error:
        raise ValueError(f"{place} {error}") from error


def _checked(place: str, row: Row, needs_prompt: bool, is_padded: bool) -> Row:
    row = {name: value for name, value in row.items() if name}  # A spreadsheet's unnamed columns.
    spelt = (
        "prompt" if "prompt" in row else next((n for n in row if column_name(n) == "prompt"), None)
    )
    prompt = plain(row.pop(spelt)) if spelt else None
    if prompt is None or prompt == [] or (isinstance(prompt, str) and not prompt.strip()):
        if needs_prompt:
            hint = f" Its columns are {', '.join(row)}, which env.prompt can name"
            others = hint if row and not spelt else ""
            raise ValueError(f"{place} has no prompt: give it one, as text or as messages.{others}")
        return row
    if not isinstance(prompt, str | list):
        raise ValueError(f"{place} has the prompt {prompt!r:.80}: give text, or a list of messages")
    if isinstance(prompt, list):
        prompt = list(map(_with_real_arguments, prompt)) if is_padded else prompt
        try:
            read_messages(prompt)
        except ValueError as error:
            raise ValueError(
                f"{place} has a prompt that is not a list of messages: {error}"
            ) from error
    return {"prompt": prompt, **row}


def _with_real_arguments(message: Any) -> Any:
    if isinstance(message, dict) and message.get("tool_calls"):
        return message | {"tool_calls": without_padding(message["tool_calls"])}
    return message
