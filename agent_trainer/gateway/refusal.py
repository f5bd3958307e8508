"""The gateway's errors: an HTTP status, and the reason in OpenAI's or Anthropic's format."""

from contextlib import suppress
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
        raise Refusal(400, _explain(error, data)) from error


def _explain(error: ValidationError, data: dict[str, Any]) -> str:
    """Describes the first faulty key. Of a union, it takes the branch that has the value's type."""
    faults = error.errors()
    faults = [fault for fault in faults if fault["loc"][:1] == faults[0]["loc"][:1]]
    fault = min(faults, key=lambda one: one["type"].endswith(("_type", "_parsing")))
    place: list[int | str] = []
    value: Any = data
    for part in fault["loc"]:
        with suppress(LookupError, TypeError):  # The name of a union's branch is not in the data.
            value = value[part]
            place.append(part)
    if fault["type"] == "missing":
        place.append(fault["loc"][-1])
    is_unknown_name = fault["type"] == "literal_error" and isinstance(fault["input"], str)
    given = f", not {fault['input'][:64]!r}" if is_unknown_name else ""
    return f"{'.'.join(map(str, place))}: {fault['msg']}{given}"
