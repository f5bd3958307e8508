"""Past a limit comes a refusal with its reason, and the run goes on."""

import socket
from contextlib import ExitStack

import pytest

from tests.gateways import served


def test_idle_connections_are_refused_and_a_client_is_still_served(tmp_path, capsys):
    with served(tmp_path, "gateway.max_connections=16") as gate, ExitStack() as stack:
        address = ("127.0.0.1", gate.port)
        idle = [stack.enter_context(socket.create_connection(address, 120)) for _ in range(100)]
        for connection in idle:
            answer = connection.recv(4096)
            assert answer.startswith(b"HTTP/1.1 503") and b"gateway.max_connections" in answer
        gate.http.get("/health")  # Its own idle connection may have been closed as well.
        for problem in "ab":
            gate.play(problem, [0, 1])
        assert gate.metrics(1)["train/episodes"] == 4
    assert capsys.readouterr().err.count("limit of 16 connections") == 1


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    with served(tmp_path_factory.mktemp("limits")) as own:
        yield own


@pytest.mark.parametrize(
    ("prompt", "count", "reason"),
    [
        (b"0.5,", 8_000_000, "values"),
        (b"{},", 10_000_000, "values"),
        (b"0.5,", 1_000_000, "prompt"),
        (b"5,", 1_000_000, "context"),
    ],
)
def test_a_huge_list_is_refused_in_a_few_words(gate, prompt, count, reason):
    answer = gate.http.post("/v1/completions", content=b'{"prompt":[' + prompt * count + b"5]}")
    assert answer.status_code == 400 and reason in answer.text and len(answer.text) < 1000


def test_a_huge_text_is_refused_before_it_is_encoded(gate, monkeypatch):
    monkeypatch.setattr(gate.gateway.generator.chat, "raw", None)
    answer = gate.post("v1/completions", prompt="ab " * 10**7)
    assert answer.json()["error"]["code"] == "context_length_exceeded"
