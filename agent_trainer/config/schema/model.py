"""The `model` section: which weights a run starts from."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from agent_trainer.config.kinds import Count, Text, Whole
from agent_trainer.config.section import NO_RESULT, PLAY, Section


class TinyConfig(Section):
    layers: Annotated[Count, PLAY]
    width: Annotated[Count, PLAY]
    heads: Annotated[Count, PLAY]

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("model.tiny.width must be a multiple of twice model.tiny.heads")
        return self


class LoraConfig(Section):
    rank: Annotated[Whole, PLAY]
    alpha: Annotated[Count, PLAY]
    adapter_only: Annotated[bool, NO_RESULT.added(before=False)]


class ModelConfig(Section):
    path: Annotated[Text | None, PLAY]
    tiny: TinyConfig | None
    device: Annotated[Literal["auto", "cpu", "cuda"], NO_RESULT]
    dtype: Annotated[Literal["float32", "bfloat16"], PLAY]
    lora: LoraConfig
    chat_template: Annotated[Text | None, PLAY]
    template_args: Annotated[dict[str, Any], PLAY]

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if self.path is None and self.tiny is None:
            raise ValueError("no model is named: set model.path, or choose model=tiny")
        return self
