"""Maths problems from a file or a hub dataset, with answers checked by math-verify."""

from envs.maths.env import MathsEnv

__all__ = ["MathsEnv"]
