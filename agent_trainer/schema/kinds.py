"""The kinds of value that config keys take."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NonNegative = Annotated[float, Field(ge=0, strict=True)]
Penalty = Annotated[float, Field(le=0, strict=True)]
Text = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]

Schedule = Literal["constant", "linear", "cosine"]
Bounds = tuple[NonNegative, Positive]

URL = r"https?://([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/[^\s?#]*)?"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
