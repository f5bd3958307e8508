"""`sampler=api`: a model behind an OpenAI-compatible endpoint. It gives text, and no tokens."""

import asyncio
import logging
import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from agent_trainer.chat.messages import Message
from agent_trainer.config.schema import SamplerConfig
from agent_trainer.errors import UserError, one_line
from agent_trainer.trajectory import FinishReason

KEY_VARIABLE = "OPENAI_API_KEY"

_ANSWER_SECONDS, _CONNECT_SECONDS = 600.0, 20.0
_LONGEST_ASKED_PAUSE_SECONDS = 900.0  # A server that asks for a longer pause is not retried.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0
# The statuses below 500 that mean a transient error.
_TRANSIENT = (408, 409, 429)
_TOO_LONG = re.compile(
    r"context.(length|size|window)|maximum model length|prompt is too long", re.I
)
_FIXES = {
    401: f"set {KEY_VARIABLE}",
    403: f"set {KEY_VARIABLE}",
    404: "check model.path, and that sampler.base_url ends in /v1",
}

_log = logging.getLogger(__name__)


class PromptTooLongError(Exception):
    pass


class ApiSampler:
    """Samples from the endpoint, and retries after transient errors.

    A request that fails for good stops the evaluation. It never counts as a lost episode.
    """

    def __init__(self, config: SamplerConfig, model: str, seconds: float | None = None) -> None:
        """A request is sent again if it has no complete answer after `seconds`."""
        self._seconds = seconds or _ANSWER_SECONDS
        self._url = f"{str(config.base_url).rstrip('/')}/chat/completions"
        self._model, self._retries = model, config.retries
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise UserError(
                f"{KEY_VARIABLE} holds a space or a character outside ASCII: set it again"
            )
        self._places = asyncio.Semaphore(config.max_batch_replies)
        self._limit_name = "max_tokens"
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None),
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    async def chat(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        temperature: float,
        seed: int,
        schema: Mapping[str, Any] | None = None,
    ) -> tuple[str, FinishReason]:
        listed = [{"role": role, "content": text} for role, text in messages]
        body: dict[str, Any] = {"model": self._model, "messages": listed}
        if schema is not None:
            named = {"name": "reply", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        sampling = {"temperature": temperature} | ({"seed": seed % 2**31} if temperature else {})
        async with self._places:
            limit = self._limit_name
            response = await self._post({**body, **sampling, limit: max_tokens})
        if response.is_success:
            return self._reply(response)
        if _TOO_LONG.search(response.text):
            raise PromptTooLongError(self._describe(response))
        if limit == "max_tokens" and "max_completion_tokens" in response.text:
            self._limit_name = "max_completion_tokens"  # Newer models know only this name.
            return await self.chat(messages, max_tokens, temperature, seed, schema)
        fix = _FIXES.get(response.status_code, "check the settings that it names")
        raise UserError(f"{self._url} refused a request ({self._describe(response)}): {fix}")

    async def _post(self, body: dict[str, Any]) -> httpx.Response:
        for attempt in range(self._retries + 1):
            pause = _FIRST_PAUSE_SECONDS * 2 ** min(attempt, 16) * random.uniform(0.5, 1)
            pause = min(pause, _LONGEST_PAUSE_SECONDS)
            try:
                async with asyncio.timeout(self._seconds):
                    response = await self._client.post(self._url, json=body)
            except TimeoutError:
                fault = f"no answer in {self._seconds:g} s"
            except httpx.RequestError as error:
                fault = self._redacted(one_line(error))
            else:
                if response.status_code < 500 and response.status_code not in _TRANSIENT:
                    return response
                fault, asked = self._describe(response), _asked_pause(response)
                pause = pause if asked is None else asked
            if pause > _LONGEST_ASKED_PAUSE_SECONDS:
                fault += f", and it asks for a pause of {pause:.0f} s"
                break
            if attempt < self._retries:
                _log.warning("a request failed (%s), and goes again in %.0f s", fault, pause)
                await asyncio.sleep(pause)
        raise UserError(
            f"{self._url} failed {attempt + 1} time(s) ({fault}): check the server, or raise "
            "sampler.retries. The same command goes on from the finished episodes"
        )

    def _reply(self, response: httpx.Response) -> tuple[str, FinishReason]:
        try:
            choice = response.json()["choices"][0]
            message = choice["message"]
            text = "" + (message["content"] or "")
            if thought := message.get("reasoning_content") or message.get("reasoning"):
                text = "<think>" + thought + "</think>" + text  # The server took the block out.
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self._url} did not answer with a chat completion ({self._describe(response)}): "
                "check sampler.base_url"
            ) from error
        text = (
            self._redacted(text).encode(errors="replace").decode()
        )  # JSON allows lone surrogates.
        return text, "length" if choice.get("finish_reason") == "length" else "stop"

    def _describe(self, response: httpx.Response) -> str:
        return f"{response.status_code} {' '.join(self._redacted(response.text).split())[:300]}"

    def _redacted(self, text: str) -> str:
        """Hides the API key in the text, unless the key is short.

        Local servers take keys such as `x`, which are no secret and occur in any text.
        """
        return text.replace(self._key, "[key]") if len(self._key) >= 12 else text


def _asked_pause(response: httpx.Response) -> float | None:
    """The seconds that the Retry-After header asks for. It may hold a number or a date."""
    asked = response.headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return float(asked)
    try:
        return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    except ValueError:
        return None
