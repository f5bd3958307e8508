"""The `diagnostics` section: measurements that take extra passes, and change no weight."""

from typing import Annotated, Literal

from pydantic import Field

from agent_trainer.config.kinds import Count, Whole
from agent_trainer.config.section import NO_RESULT, Section


class DiagnosticsConfig(Section):
    information_every: Annotated[Whole, NO_RESULT.added(before=0)]
    information_pairs: Annotated[int, Field(ge=2, strict=True), NO_RESULT.added(before=64)]
    information_turns: Annotated[Literal["first", "random"], NO_RESULT.added(before="random")]
    gradients_every: Annotated[Whole, NO_RESULT.added(before=0)]
    gradient_buckets: Annotated[Count, NO_RESULT.added(before=4)]
