"""The kinds of value that config keys take."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WrapValidator

from agent_trainer.user_code.given import Given


def _keeping_objects(value: Any, validate: Callable[[Any], str]) -> str:
    return value if isinstance(value, Given) else validate(value)


def _from_text(value: Any) -> Any:
    """Splits text into a list. A single name comes as text, and so does a list with non-ASCII."""
    if isinstance(value, str):
        return [part.strip() for part in value.removeprefix("[").removesuffix("]").split(",")]
    return value


Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Number = Annotated[float, Field(strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NonNegative = Annotated[float, Field(ge=0, strict=True)]
Penalty = Annotated[float, Field(le=0, strict=True)]
Text = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
# The name of something built in, `file.py:name`, `module:name`, or an object passed from Python.
Reference = Annotated[Text, WrapValidator(_keeping_objects)]
References = Annotated[list[Reference], BeforeValidator(_from_text)]

Schedule = Literal["constant", "linear", "cosine"]
Bounds = tuple[NonNegative, Positive]

URL = r"https?://([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/[^\s?#]*)?"
