"""A request's sampling options. The learner can reproduce only a temperature and a grammar."""

import secrets
from typing import Annotated, Any

from pydantic import AliasChoices, ConfigDict, Field

from agent_trainer.gateway.refusal import Body, Items, Refusal
from agent_trainer.rollout.model_policy import Sampling

Stop = Annotated[str, Field(max_length=256)]

# The values at which an option has no effect. Other values, and unknown options, are overridden.
NEUTRAL: dict[str, tuple[Any, ...]] = {
    "top_p": (1,),
    "top_k": (0, -1),
    "min_p": (0,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "parallel_tool_calls": (True,),
    "best_of": (1,),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "include": ([],),
    "truncation": ("disabled",),
    "background": (False,),
}
_HARMLESS = {"model", "user", "metadata", "store", "service_tier", "prompt_cache_key", "split"}
# A reply that ignored one of these would not be what the caller's code expects.
_REFUSED = {
    *("logit_bias", "response_format", "best_of", "echo", "suffix", "functions", "modalities"),
    *("top_logprobs", "prompt_logprobs", "min_tokens", "min_new_tokens", "ignore_eos"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"),
    *("json_schema", "regex", "ebnf", "continue_final_message"),
    *("conversation", "background", "mcp_servers", "container"),
}


class Options(Body):
    model_config = ConfigDict(extra="allow")

    n: int = Field(1, ge=1, le=128)
    max_tokens: int | None = Field(
        None,
        ge=1,
        validation_alias=AliasChoices("max_completion_tokens", "max_new_tokens", "max_tokens"),
    )
    temperature: float | None = Field(None, ge=0, le=100)
    seed: int | None = None
    stop: Stop | Annotated[Items[Stop], Field(max_length=16)] = ""
    include_stop_str_in_output: bool = False
    logprobs: bool | Annotated[int, Field(ge=0, le=1)] | None = None

    def settle(self, max_tokens: int, temperature: float, trained: bool) -> Sampling:
        """The settings to sample with, given the run's token limit and default temperature.

        A reply that will be `trained` on cannot choose its temperature or its seed.
        """
        overridden: dict[str, Any] = {}
        for name, value in (self.model_extra or {}).items():
            if name in _HARMLESS or value in NEUTRAL.get(name, ()):
                continue
            if name not in _REFUSED:
                overridden[name[:64]] = NEUTRAL.get(name, (None,))[0]
            elif value:
                raise Refusal(
                    400,
                    f"{name} is not supported: replies are drawn from the model's own "
                    "distribution, so that they can be trained on. Leave it out",
                    "unsupported_parameter",
                )
        if (self.max_tokens or 0) > max_tokens:
            overridden["max_tokens"] = max_tokens
        if trained and self.temperature not in (None, temperature):
            overridden["temperature"] = temperature
        if trained and self.seed is not None:  # Or a group's episodes would all be the same.
            overridden["seed"] = None
        if not trained and self.temperature is not None:
            temperature = self.temperature if self.temperature > 1e-4 else 0.0
        return Sampling(
            self.n,
            min(self.max_tokens or max_tokens, max_tokens),
            temperature,
            secrets.randbits(63) if trained or self.seed is None else self.seed,
            tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop)),
            self.include_stop_str_in_output,
            overridden,
        )
