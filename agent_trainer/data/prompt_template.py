"""`env.prompt`: a text that makes each row's prompt from its columns."""

from collections.abc import Collection
from string import Formatter
from typing import Any

from agent_trainer.errors import UserError
from envs.tables import column_name

_LITERAL_BRACES = "Write a brace that is only text twice, as in {{ and }}"


class PromptTemplate:
    """A text in which `{name}` stands for a row's cell, as in `"{question} Reply briefly."`."""

    def __init__(self, text: str) -> None:
        try:
            parsed = list(Formatter().parse(text))
        except ValueError as error:
            raise UserError(f"env.prompt has an unmatched brace. {_LITERAL_BRACES}") from error
        if any(name == "" or form or conversion for _, name, form, conversion in parsed):
            raise UserError(
                f"env.prompt may have only a column's name in braces. {_LITERAL_BRACES}"
            )
        self._parts = [(literal, name and column_name(name)) for literal, name, _, _ in parsed]
        self.columns = list(dict.fromkeys(name for _, name in self._parts if name is not None))
        if not self.columns:
            raise UserError(
                f"env.prompt names no column, so all rows would get one prompt: put a column's "
                f"name in braces, as in {{question}}, and not {text!r:.80}"
            )

    def fits(self, names: Collection[str]) -> bool:
        """Whether these column names include all that the text uses."""
        return set(self.columns) <= set(map(column_name, names))

    def cells(self, row: dict[str, Any]) -> dict[str, str]:
        """The text of each cell that it uses. Raises `ValueError` for one that cannot be used."""
        if not self.fits(row):
            [absent, *_] = (name for name in self.columns if name not in map(column_name, row))
            raise ValueError(
                f"has no column {absent}, which env.prompt names. Its columns are "
                f"{', '.join(row)}. {_LITERAL_BRACES}"
            )
        by_name = {column_name(name): cell for name, cell in row.items()}
        for name in self.columns:
            if not isinstance(cell := by_name[name], str | int | float):
                raise ValueError(f"has the {name} {cell!r:.80}: env.prompt takes text or a number")
        return {name: str(by_name[name]) for name in self.columns}

    def fill(self, row: dict[str, Any]) -> str:
        cells = self.cells(row)
        return "".join(text + ("" if name is None else cells[name]) for text, name in self._parts)
