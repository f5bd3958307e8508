"""The FastAPI app with the model's routes, and a server that installs no signal handlers."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from agent_trainer.config.schema import Config
from agent_trainer.errors import UserError
from agent_trainer.gateway.anthropic import messages
from agent_trainer.gateway.calls import Call
from agent_trainer.gateway.openai import responses, routes
from agent_trainer.gateway.refusal import Refusal


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        settings = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            log_config=None,
            access_log=False,  # A path may hold the token.
            timeout_keep_alive=300,  # Longer than clients keep a connection, so that they close it.
            timeout_graceful_shutdown=2,
        )
        settings.load()
        super().__init__(settings)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The trainer handles signals.


def model_app(config: Config, call_of: Callable[[Request], Call]) -> FastAPI:
    async def refuse(request: Request, error: Any) -> Response:
        if isinstance(error, HTTPException):  # Omit the path, which may hold a mistyped token.
            error = Refusal(error.status_code, f"{error.detail}: check the URL and the method")
        elif isinstance(error, UserError):  # The template or the tokenizer cannot take the text.
            error = Refusal(400, str(error))
        return error.response(request.url.path)

    handlers: Any = dict.fromkeys((Refusal, HTTPException, UserError), refuse)
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers=handlers)
    app.state.call_of, app.state.model_name = call_of, config.model.path or "tiny"
    app.state.conversations = OrderedDict()
    for protocol in (routes, responses, messages):
        app.include_router(protocol.router)
    return app
