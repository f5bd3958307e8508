"""Adapters that give other libraries' environments the same interface as a user's own."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Imports a library, or raises an error that gives the command to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise ModuleNotFoundError(
            f"{error.name} is not installed: run pip install 'agent-trainer[{extra}]'"
        ) from error


def without_reasoning(reply: str) -> str:
    """Strips the thinking, so a game cannot take it for a move or show it to another player."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()
