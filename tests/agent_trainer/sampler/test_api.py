"""Evaluation through HTTP, against a server that answers as each test chooses."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import agent_trainer as at
from agent_trainer.commands import run
from agent_trainer.errors import UserError
from agent_trainer.sampler import api
from tests.helpers import jsonl, toy_config
from tests.scripted import GOOD

KEY = "sk-a-secret-of-some-length"


def completion(text=GOOD, **more):
    return 200, {"choices": [{"message": {"content": text, **more}, "finish_reason": "stop"}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
            status, answer = server.answer(body)
            server.open += 1
            server.most = max(server.most, server.open)
        time.sleep(0.01)
        with server.lock:
            server.open -= 1
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv(api.KEY_VARIABLE, KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(api, "_FIRST_PAUSE_SECONDS", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.requests, own.open, own.most, own.lock = [], 0, 0, threading.Lock()
        own.answer = lambda _: completion()
        settings = ["mode=eval", "sampler=api", "model.path=org/big", f"run.dir={tmp_path}"]
        settings += [f"sampler.base_url=http://127.0.0.1:{own.server_port}/v1/"]
        own.evaluate = lambda *more: run(toy_config("Taught", *settings, *more))
        threading.Thread(target=own.serve_forever, args=(0.01,)).start()
        yield own
        own.shutdown()


def test_an_endpoint_is_evaluated_within_its_bounds_and_the_key_is_written_nowhere(server, capsys):
    folder = server.evaluate("sampler.max_batch_replies=3", "log.report=true")
    assert jsonl(folder / "metrics.jsonl")[0]["eval/success"] == 1
    assert len(server.requests) == 24 and 1 < server.most <= 3
    last = server.requests[-1]
    assert [m["content"] for m in last["messages"]] == ["Say a.", "state 1", GOOD, "state 2"]
    assert (last["path"], last["key"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (last["model"], last["max_tokens"], last["temperature"]) == ("org/big", 40, 0)
    written = "".join(path.read_text() for path in folder.rglob("*.*") if path.is_file())
    assert KEY not in written + str(capsys.readouterr())


def test_passing_faults_are_retried(server):
    faults = [(429, {}), (503, {}), (None, None)]
    server.answer = lambda _: faults.pop() if faults else completion()
    assert jsonl(server.evaluate("eval.episodes=1") / "metrics.jsonl")[0]["eval/success"] == 1
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("answer", "calls", "message"),
    [
        ((500, KEY), 3, r"failed 3 time\(s\)"),
        ((401, f"{KEY} is wrong"), 1, "set OPENAI_API_KEY"),
        ((200, {"choices": []}), 1, "did not answer with a chat completion"),
    ],
)
def test_a_broken_endpoint_is_never_scored(server, tmp_path, capsys, answer, calls, message):
    server.answer = lambda _: answer
    with pytest.raises(UserError, match=message) as raised:
        server.evaluate("eval.episodes=1", "sampler.retries=2")
    assert len(server.requests) == calls and not (tmp_path / "metrics.jsonl").exists()
    assert KEY not in str(raised.value) + str(capsys.readouterr())


def test_a_stopped_evaluation_goes_on_from_its_finished_episodes(server, tmp_path):
    server.answer = lambda _: completion() if len(server.requests) <= 16 else (400, {})
    with pytest.raises(UserError, match="refused"):
        server.evaluate("sampler.max_batch_replies=1")
    with (tmp_path / "progress.jsonl").open("a") as file:
        file.write('{"id": "eval0-5", "tu')
    with pytest.raises(UserError, match="holds another evaluation"):
        server.evaluate("rollout.max_turns=2")
    server.answer, server.requests = lambda _: completion(), []
    resumed = jsonl(server.evaluate() / "eval" / "0.jsonl")
    server.evaluate()
    assert len(server.requests) == 9 and not (tmp_path / "progress.jsonl").exists()
    assert resumed == jsonl(server.evaluate(f"run.dir={tmp_path / 'whole'}") / "eval" / "0.jsonl")


def test_the_oldest_turns_go_when_the_server_has_no_room(server):
    full = 400, {"error": {"code": "context_length_exceeded"}}
    server.answer = lambda body: full if len(body["messages"]) > 4 else completion()
    rows = jsonl(
        server.evaluate("eval.episodes=1", "rollout.history_turns=null") / "eval" / "0.jsonl"
    )
    assert [row["parent_turn"] for row in rows] == [None, 0, None] and rows[0]["success"]
    assert "state 0" not in rows[2]["input"] and "state 1" in rows[2]["input"]


def test_a_reasoning_server_works(server):
    refusal = 400, "Use 'max_completion_tokens' instead."
    split = completion("<answer>a</answer>", reasoning_content="hm")
    server.answer = lambda body: refusal if "max_tokens" in body else split
    assert {row["output"] for row in jsonl(server.evaluate() / "eval" / "0.jsonl")} == {GOOD}


def test_a_replay_asks_the_endpoint_only_for_the_turns_that_it_samples(server):
    folder = server.evaluate("eval.episodes=1")
    turns, before = len(at.open_run(folder).turns()), len(server.requests)
    found = at.replay(folder, "eval0-0", "replay.continuations=2")
    assert len(found.before) == turns > 1 and found.model == "org/big"
    assert len(server.requests) - before == 2 * sum(range(1, turns + 1))
