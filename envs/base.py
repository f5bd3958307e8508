"""What our environments share: argument checks, and the split into training and evaluation."""

import string
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import gymnasium
from gymnasium.spaces import Text

from envs import prompts

T = TypeVar("T")
StepResult = tuple[str, float, bool, bool, dict[str, Any]]

_TEMPLATES = Path(__file__).parent / "templates"
_HELD_OUT_ONE_IN = 5
_MAX_DRAWS = 1000


class TextEnv(gymnasium.Env[str, str]):
    def __init__(self, prompt: str, **facts: Any) -> None:
        """`prompt` names a built-in template or a file, and `facts` are its variables."""
        self.system_prompt = prompts.render(_TEMPLATES, prompt, **facts)
        self.observation_space = self.action_space = Text(2**16, charset=string.printable)


def wanted_split(options: dict[str, Any] | None) -> str:
    split = (options or {}).get("split", "train")
    if split not in ("train", "eval"):
        raise ValueError(f"split must be train or eval, not {split!r}")
    return split


def split_of_digest(digest: int) -> str:
    return "eval" if digest % _HELD_OUT_ONE_IN == 0 else "train"


def draw_in_split(
    draw: Callable[[], T], text: Callable[[T], str], options: dict[str, Any] | None
) -> tuple[T, str]:
    """Draws until a problem falls in the wanted split, and returns it with its id.

    A hash of the problem's text puts a fixed fifth of them in evaluation, whatever the seed.
    """
    split = wanted_split(options)
    for _ in range(_MAX_DRAWS):
        problem = draw()
        digest = zlib.crc32(text(problem).encode())
        if split_of_digest(digest) == split:
            return problem, f"{digest:08x}"
    raise ValueError(f"these settings give too few problems to have any for {split}: widen them")


def verdict(solved: bool, valid: bool = True, reward: float | None = None) -> StepResult:
    """What `step` returns to end a one-turn task."""
    paid = float(solved) if reward is None else reward
    return "Done.", paid, True, False, {"success": solved, "invalid_action": not valid}


def reply(thought: str, action: str) -> str:
    return f"<think>{thought}</think><answer>{action}</answer>"


def check_count(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_share(name: str, value: Any, least: float = 0) -> None:
    if type(value) not in (int, float) or not least <= value <= 1:
        raise ValueError(f"{name} must be a number from {least} to 1, not {value!r}")
