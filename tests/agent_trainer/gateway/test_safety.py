"""Tokens, limits and bad requests."""

import gzip
import json
import socket
import subprocess
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.errors import UserError
from agent_trainer.gateway.guard import read_token
from tests.gateways import HELLO, OUTSIDE, served

TOKEN = "0123456789abcdef-secret"
BOTH = (
    "experiment=swarm_tiny",
    "tasks.digits=null",
    "tasks.letters.weight=50",
    "tasks.b.env=atropos",
)


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    sizes = ("gateway.max_body_mb=1", "gateway.collection=all_clients_agree_sync_weight")
    with served(
        tmp_path_factory.mktemp("safety"), *BOTH, *sizes, "rollout.groups_per_step=999"
    ) as own:
        yield own


def test_another_host_needs_a_token_that_fits_in_a_url(monkeypatch):
    assert read_token("127.0.0.1") is read_token("::1") is read_token("localhost") is None
    for host in ("0.0.0.0", "node7", "::"):
        with pytest.raises(UserError, match="AGENT_TRAINER_TOKEN"):
            read_token(host)
    monkeypatch.setenv("AGENT_TRAINER_TOKEN", "short/and/slashed/too")
    with pytest.raises(UserError, match="16 or more"):
        read_token("127.0.0.1")


def test_the_token_goes_in_a_header_or_the_path_and_an_episodes_key_opens_only_the_model(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("AGENT_TRAINER_TOKEN", TOKEN)
    with served(tmp_path, headers={"Authorization": f"Bearer {TOKEN}"}) as gate:
        claim = gate.claim()
        del gate.http.headers["Authorization"]
        keyed = {"Authorization": f"Bearer {claim['openai_api_key']}"}
        for path, headers in [("", {}), (f"/token/{TOKEN}x", {}), ("/token/é", {}), ("", keyed)]:
            assert gate.http.get(f"{path}/get_engine_status", headers=headers).status_code == 401
        assert gate.http.get(f"/token/{TOKEN}/task/swarm/get_engine_status").is_success
        missing = gate.http.get(f"/token/{TOKEN}/nothing")
        assert missing.status_code == 404 and gate.say(claim).choices
    stored = "".join(path.read_text() for path in tmp_path.glob("*.*l"))
    assert TOKEN not in stored + missing.text + json.dumps(claim) + "".join(capfd.readouterr())


def test_a_busy_port_is_an_error_and_strangers_survive(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as idle,
    ):
        address = listener.getsockname()
        with pytest.raises(UserError, match=r"gateway\.port"):
            run(load_config([*OUTSIDE, f"run.dir={tmp_path}", f"gateway.port={address[1]}"]))
        with served(tmp_path):
            pass
        socket.create_connection(address).close()
        assert idle.poll() is None
        idle.communicate(b"\n")


def test_it_listens_on_loopback_and_keeps_browsers_out(gate):
    listening = [s.laddr for s in psutil.Process().net_connections() if s.status == "LISTEN"]
    assert [end.ip for end in listening if end.port == gate.port] == ["127.0.0.1"]
    for headers in ({"Origin": "http://page.invalid"}, {"Host": "rebound.invalid:8000"}):
        assert gate.http.get("/health", headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("content", "encoding", "status", "reason"),
    [
        (b" " * (2**20 + 1), "", 413, "gateway.max_body_mb"),
        (iter([b" " * 2**19] * 3), "", 413, "gateway.max_body_mb"),
        (gzip.compress(bytes(2**27), 1), "gzip", 413, "gateway.max_body_mb"),
        (b"{}", "gzip", 400, "not gzip"),
        (gzip.compress(b'{"tokens": [[1, 2, 3]]}')[:20], "gzip", 400, "JSON"),
        (b"{}", "br", 415, "gzip or none"),
        (b"[" * 10**5, "", 400, "200 levels"),
        (b'{"tokens": [[5, 6]], "masks": [[-100, 6]], "scores": [NaN]}', "", 400, "scores.0"),
        (b'{"a": "\\ud800"}', "", 400, "JSON"),
        (b"\xff\xfe", "", 400, "JSON"),
        (b"[]", "", 400, "JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_gets_its_reason(gate, content, encoding, status, reason):
    answer = gate.http.post("/scored_data", content=content, headers={"Content-Encoding": encoding})
    assert answer.status_code == status and reason in answer.json()["error"]["message"]


def test_only_a_group_may_hold_nan(gate):
    answer = gate.http.post("/end_episode", content=b'{"workflow_output": {"reward": NaN}}')
    assert answer.status_code == 400 and "no NaN" in answer.json()["detail"]


GOOD = {
    "v1/chat/completions": {"messages": HELLO, "tools": [{}], "stop": "a", "n": 1, "stream": False},
    "v1/completions": {"prompt": "a", "max_tokens": 1, "temperature": 1, "seed": 1, "top_p": 1},
    "generate": {"input_ids": [5], "sampling_params": {"n": 1, "stop": ["a"]}, "text": ""},
    "generate ": {"prompt": {"prompt_token_ids": [5]}, "logprobs": 0},
    "claim_episode": {"client_uuid": "a", "task": "letters", "discard_episode_timeout": 1},
    "end_episode": {
        "client_uuid": "a",
        "task_id": "t",
        "workflow_output": {"reward": 1, "metadata": {}, "log_metrics": {"a": 1}},
    },
    "agree_sync_weight": {"client_uuid": "b", "for_step": 9},
    "register-env": {"desired_name": "a", "weight": 1, "group_size": 1, "min_batch_allocation": 0},
    "disconnect-env": {"env_id": 0},
    "scored_data": {
        "tokens": [[5, 6]],
        "masks": [[-100, 6]],
        "scores": [1],
        **{name: [[1.0, -1.0]] for name in ("inference_logprobs", "advantages", "ref_logprobs")},
        **{"messages": [[{"content": ""}]], "overrides": [{"temperature": 1}], "images": None},
        "group_overrides": {"group_size": 1, "top_k": 0},
    },
}
ODD = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, 10**400, 1e308, 1e-320, "", "\x00\ufdd0", "é" * 300]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["role", "a"]), inner)
    ),
    max_leaves=3,
)


def spoiled(data, value):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 5)):
        key = data.draw(
            st.sampled_from(list(value if isinstance(value, dict) else range(len(value))))
        )
        value = value.copy()
        value[key] = spoiled(data, value[key])
        return value
    return data.draw(ODD)


@settings(max_examples=800)
@given(st.sampled_from(list(GOOD)), st.data())
def test_no_body_gives_a_server_error(gate, route, data):
    body = GOOD[route]
    if route == "end_episode":
        gate.say(claim := gate.claim(episode_type="eval"), max_tokens=1)
        body = body | {"episode_uuid": claim["episode_uuid"]}
    answer = gate.http.post(f"/{route.strip()}", json=spoiled(data, body))
    assert answer.status_code == 200 or (answer.status_code < 500 and answer.json()["detail"])
    assert gate.pool()["engine_status"] == "ENGINE.ROLLING"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("mode=eval", "mode=collect"),
        ("warm_start.steps=3", "no teacher"),
        ("algo=gigpo", "GiGPO"),
        ("env.size=3", "outside the trainer"),
        ("gateway.max_queued_groups=1", "no batch fits"),
        ("gateway.collection=soon", "finish_enough_tasks"),
    ],
)
def test_settings_that_cannot_work_outside_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        load_config([*OUTSIDE, override])
