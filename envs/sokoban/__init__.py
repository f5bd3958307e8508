"""Sokoban, with the whole board or only a window of it in view."""

from envs.sokoban.board import Board
from envs.sokoban.env import SokobanEnv
from envs.sokoban.generator import generate
from envs.sokoban.levels import read_levels
from envs.sokoban.solver import SearchLimitError, solve

__all__ = ["Board", "SearchLimitError", "SokobanEnv", "generate", "read_levels", "solve"]
