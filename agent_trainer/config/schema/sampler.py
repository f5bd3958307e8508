"""The `sampler` section: the engine that writes replies."""

import re
from typing import Annotated, Literal, Self

from pydantic import model_validator

from agent_trainer.config.kinds import (
    URL,
    Count,
    Positive,
    Share,
    Text,
    Whole,
)
from agent_trainer.config.section import (
    NO_RESULT,
    Affects,
    Section,
)


class SamplerConfig(Section):
    backend: Annotated[Literal["native", "vllm", "api"], NO_RESULT]
    max_batch_replies: Annotated[Count, NO_RESULT]
    cache_mb: Annotated[Positive, NO_RESULT]
    cache_share: Annotated[Share, NO_RESULT.added(before=0.0)]
    draft_tokens: Annotated[Whole | None, NO_RESULT.added(before=None)]
    tensor_parallel: Annotated[Count, NO_RESULT]
    base_url: Annotated[Text | None, Affects(eval=True, collect=True)]
    retries: Annotated[Whole, NO_RESULT]

    @property
    def longest_draft(self) -> int:
        """The most draft tokens. vLLM's default is 0, as its drafts do not adapt to the batch."""
        if self.draft_tokens is not None:
            return self.draft_tokens
        return 12 if self.backend == "native" else 0

    @model_validator(mode="after")
    def _url_goes_with_the_api(self) -> Self:
        if self.base_url and self.backend != "api":
            raise ValueError("sampler.base_url has no effect on a local model: add sampler=api")
        if self.backend == "api" and not re.fullmatch(URL, self.base_url or ""):
            raise ValueError(
                "sampler=api needs sampler.base_url, as in http://127.0.0.1:8000/v1, with no query "
                "or password: the key comes from OPENAI_API_KEY"
            )
        return self

    @model_validator(mode="after")
    def _only_vllm_spans_devices(self) -> Self:
        if self.tensor_parallel > 1 and self.backend != "vllm":
            raise ValueError("sampler.tensor_parallel needs vLLM: add sampler=vllm")
        return self
