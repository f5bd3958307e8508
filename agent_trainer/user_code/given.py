"""Config values that stand for objects passed from Python."""

import re
from typing import Any

_FORM = re.compile(r"(python:.*)#[0-9a-f]{16}")


class Given(str):
    """An object in a config. As text, it is `python:<name>#<digest of the object>`.

    The text is what a run stores and compares. The object travels with it to other processes.
    """

    value: Any

    @classmethod
    def of(cls, name: str, digest: str, value: Any) -> "Given":
        given = cls(f"python:{name}#{digest}")
        given.value = value
        return given


def is_given(setting: Any) -> bool:
    """Whether a config value is the text of a `Given`, perhaps as a run stored it."""
    return isinstance(setting, str) and _FORM.fullmatch(setting) is not None


def without_digests(setting: Any) -> Any:
    """A config value with each object from Python replaced by the placeholder `python`."""
    if isinstance(setting, list):
        return list(map(without_digests, setting))
    return "python" if is_given(setting) else setting
