"""The gateway's errors: an HTTP status, and the reason in OpenAI's or Anthropic's format."""

from typing import Annotated, Any, TypeVar

from fastapi import Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError

Model = TypeVar("Model", bound=BaseModel)
T = TypeVar("T")

# A list whose validation stops at the first bad item. Millions of errors would take gigabytes.
Items = Annotated[list[T], Field(fail_fast=True)]

_MAX_KEYS = 256

_TYPES = {401: "authentication_error", 429: "rate_limit_error", 503: "server_error"}


class Refusal(Exception):
    def __init__(self, status: int, reason: str, code: str | None = None) -> None:
        super().__init__(reason[:1000])
        self.status, self._code = status, code

    @property
    def body(self) -> dict[str, Any]:
        """The error in OpenAI's format, plus `detail`, which clients of FastAPI servers read."""
        kind = _TYPES.get(self.status, "invalid_request_error")
        error = {"message": str(self), "type": kind, "param": None, "code": self._code}
        return {"error": error, "detail": str(self)}

    @property
    def anthropic_body(self) -> dict[str, Any]:
        kind = self.body["error"]["type"].replace("server_error", "api_error")
        error = {"type": kind, "message": str(self), "details": {"error_code": self._code}}
        return {"type": "error", "error": error, "request_id": None}

    def response(self, path: str = "") -> JSONResponse:
        is_anthropic = "/v1/messages" in path
        return JSONResponse(self.anthropic_body if is_anthropic else self.body, self.status)


class Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


def parse(model: type[Model], data: Any) -> Model:
    """Validates a request's body or a dict, or raises `Refusal`. A null counts as a missing key."""
    if isinstance(data, Request):
        data = data.state.body
    if not isinstance(data, dict):
        raise Refusal(400, "send a JSON object")
    if len(data) > _MAX_KEYS:
        raise Refusal(400, f"an object of options may have {_MAX_KEYS} keys: send fewer")
    try:
        return model.model_validate({key: v for key, v in data.items() if v is not None})
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        raise Refusal(400, f"{place}: {first['msg']}") from error
