"""What the tests of other people's libraries share."""

import contextlib
import random
import re
import shlex
import socket
import sys
import threading
from functools import partial
from unittest import mock

import pytest
import uvicorn

import agent_trainer as at
from agent_trainer import api
from tests.gateways import until
from tests.helpers import ROOT, SMALL_BASE, took_steps

_dialled = None  # A list, while a test is watched.


def _watch(event, arguments):
    if _dialled is None or event not in ("socket.connect", "socket.getaddrinfo"):
        return
    address = arguments[1] if event == "socket.connect" else arguments
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "localhost", "::1", None):
        _dialled.append(address[0])
        raise OSError(f"a test must not dial {address[0]}")


sys.addaudithook(_watch)


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Tracing and downloads are off. A try at any other host is stopped, and fails the test."""
    global _dialled
    for name in ("OPENAI_AGENTS_DISABLE_TRACING", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "GRADIO_ANALYTICS_ENABLED"):
        monkeypatch.setenv(name, "false")
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    monkeypatch.setattr("nltk.download", lambda *_, **__: False)
    monkeypatch.chdir(tmp_path)
    _dialled = []
    try:
        yield
        assert not _dialled
    finally:
        _dialled = None


def documented(word, page="libraries.md"):
    """The arguments of the manual's first command that has this one among them."""
    lines = re.findall(r"^agent-trainer (.*)", (ROOT / "docs" / page).read_text(), re.M)
    return next(words for line in lines if word in (words := shlex.split(line, comments=True)))


def run_documented(page, monkeypatch, replacing=("", ""), *overrides):
    """Runs a page's first Python block with the tiny model, and returns the run that it made."""

    def shrunk(call, mode, given, arguments):
        return call(mode, [*given, *SMALL_BASE, "eval.episodes=4", *overrides], arguments)

    monkeypatch.setattr(api, "_call", partial(shrunk, api._call))
    code = re.search(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)[1]
    exec(code.replace(*replacing), names := {"__name__": "__main__"})
    return names["run"]


def varied(group):
    """An untrained model earns the same everywhere, which would give no gradient."""
    return [n - 1 for n in range(len(group.episodes))]


def trains(*overrides, **hooks):
    """Two steps with an evaluation, in which the sampler and the learner agree."""
    limits = ("rollout.max_turns=3", "eval.episodes=4", "log.token_ids=true")
    run = at.train(*SMALL_BASE, *limits, *overrides, **{"advantage": varied, **hooks})
    assert took_steps(run) == [1, 2]
    assert all(row["sampler/logprob_max_diff"] < 1e-3 for row in run.metrics[1:])
    assert not any(
        row.get(f"{k}/failed_episodes") for row in run.metrics for k in ("train", "eval")
    )
    return run


@contextlib.contextmanager
def serving(app):
    """The address of an ASGI application that runs in a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def sweep(make, names, turns=12):
    """Plays each game for some turns. Returns why each one that fails does, by its name."""

    def play(name):
        env = make(name)
        random.seed(0)
        env.reset(seed=7, options={"split": "train"})
        for _ in range(turns):
            observation, _, ended, cut, _ = env.step(getattr(env, "teacher", lambda: "[pass]")())
            assert isinstance(observation, str)
            if ended or cut:
                break

    failures = {}
    for name in names:
        try:
            with mock.patch("builtins.print"):
                play(name)
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {' '.join(str(error).split())}"
    return failures
