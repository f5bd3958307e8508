"""The policy of a model behind an API, whose template and tokenizer we do not have."""

from agent_trainer.chat.messages import without_tool_roles
from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.errors import UserError
from agent_trainer.rollout.policy import LimitReached, Policy, Question
from agent_trainer.sampler.api import ApiSampler, PromptTooLongError
from agent_trainer.trajectory import UNPARSED, FinishReason, Turn


class ApiPolicy(Policy):
    """Samples from an API. Tools are described in the prompt, as for a template without tools."""

    def __init__(
        self, limits: EpisodeConfig, seed: int, api: ApiSampler, temperature: float
    ) -> None:
        super().__init__(limits, seed)
        self._api, self._temperature = api, temperature

    async def _answer(self, question: Question) -> tuple[object, str]:
        messages = without_tool_roles(question.messages, question.tools)
        if question.constraint and question.constraint.tools:
            raise UserError(
                "a model behind an API cannot be made to call a tool, or to choose between tools "
                "and a schema: use a local model, or leave out tool_choice and schema"
            )
        prompt = "".join(f"[{role}]\n{said}\n\n" for role, said in messages) + "[assistant]\n"
        if self._past and (turn := self._past.take(prompt, prompt)):
            return self._recorded(prompt, turn.output, turn.finish_reason)
        if self._past and self._past.start:
            raise UserError("a model behind an API cannot go on with a reply: use a local model")
        schema = question.constraint.schema if question.constraint else None
        try:
            async with self._sampling():
                text, finish = await self._api.chat(
                    messages, question.max_tokens, self._temperature, question.seed, schema
                )
        except PromptTooLongError as error:
            raise LimitReached("context_full", f"the prompt does not fit: {error}") from error
        if ends := [text.index(stop) for stop in question.stops if stop in text]:
            text, finish = text[: min(ends)], "stop"
        return self._recorded(prompt, text, finish)

    def _recorded(self, prompt: str, text: str, finish: FinishReason | None) -> tuple[object, str]:
        self._turns[key := object()] = Turn(prompt, text, finish_reason=finish, action=UNPARSED)
        return key, text
