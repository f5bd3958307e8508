"""What a hosting process does: it keeps adapters by number, and makes the calls that it is sent."""

import asyncio
import gc
import inspect
import multiprocessing
import os
import signal
import sys
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from agent_trainer.errors import UserError
from agent_trainer.hosting import module_state
from agent_trainer.hosting.call import Call
from agent_trainer.hosting.pickling import CannotSend, pickled, unpickled
from agent_trainer.hosting.random_state import RandomState
from agent_trainer.user_code.faults import HookError
from agent_trainer.user_code.loading import open_folder


@dataclass(frozen=True)
class Order:
    """A request to make a call on the adapter of this number. With no `call`, it is dropped."""

    number: int
    call: Call | None
    adapter: bytes | None = None  # A pickled adapter that moves in. Otherwise a new one is made.


@dataclass(frozen=True)
class Answer:
    value: Any  # The result, or the error.
    random: RandomState | None  # The episode's random state, as the call left it.


def serve(pipe: Connection, variables: dict[str, str], folders: list[Path]) -> None:
    """Answers messages until the pipe closes.

    The first is the function that makes an adapter, which is answered with the user's modules
    that it imported. The second is the state of those modules, and the others are orders.
    """
    gc.freeze()  # A collection would copy every page that it shares with the fork server.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C and ends us.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(variables)  # The fork server has the variables from when it started.
    np.random.seed()  # Or every fork would draw the same numbers.
    for folder in folders:
        open_folder(folder)
    make, adapters, runner = None, dict[int, Any](), asyncio.Runner()
    while True:
        try:
            message = pipe.recv_bytes()
        except EOFError:
            return
        answer: Any = None
        random = None
        try:
            if make is None:
                before = set(sys.modules)
                make = unpickled(message)
                answer = module_state.users_modules(sys.modules.keys() - before)
            elif isinstance(order := unpickled(message), dict):
                module_state.adopt(order)
            elif order.call is None:
                adapters.pop(order.number, None)
            else:
                random = order.call.random
                if order.number not in adapters:
                    adapters[order.number] = unpickled(order.adapter) if order.adapter else make()
                answer = order.call.make(adapters[order.number])
                if inspect.isawaitable(answer):
                    answer = runner.run(order.call.finish(answer))
        except (HookError, UserError, CannotSend) as error:
            answer = error
        try:
            pipe.send_bytes(pickled(Answer(answer, random)))
        except CannotSend as error:
            fault = HookError(f"a result cannot be sent back from its process ({error})")
            pipe.send(Answer(fault, random))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
