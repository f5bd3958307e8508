"""`env.prompt`: a text that makes each row's prompt from its columns."""

from collections.abc import Collection
from string import Formatter
from typing import Any

from agent_trainer.errors import UserError
from envs.tables import column_name

Cells = str | dict[str, str]  # One cell's text, or several by their columns.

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

    def cells(self, row: dict[str, Any]) -> Cells:
        """The cells of a row that it uses. Raises `ValueError` if they cannot make a prompt."""
        by_name = {column_name(name): cell for name, cell in row.items()}
        for name in self.columns:
            if name not in by_name:
                raise ValueError(
                    f"has no column {name}, which env.prompt names. Its columns are "
                    f"{', '.join(row)}. {_LITERAL_BRACES}"
                )
            if not isinstance(cell := by_name[name], str | int | float):
                raise ValueError(f"has the {name} {cell!r:.80}: env.prompt takes text or a number")
        texts = {name: str(by_name[name]) for name in self.columns}
        if not "".join(texts.values()).strip():
            raise ValueError(f"has no prompt: fill in its {' or '.join(texts)}")
        return texts if len(texts) > 1 else texts[self.columns[0]]

    def fill(self, cells: Cells) -> str:
        texts = {self.columns[0]: cells} if isinstance(cells, str) else cells
        return "".join(text + ("" if name is None else texts[name]) for text, name in self._parts)
