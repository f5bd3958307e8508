"""The swarm client and its examples, against real runs."""

import ast
import importlib.util
import json
import logging
import math
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_trainer import client
from agent_trainer.client import GatewayError, Swarm
from examples import maths_agent
from tests.gateways import OUTSIDE, Served, process, served, until
from tests.helpers import ROOT, jsonl


def player(gate):
    def play(problem, episode):
        reply = gate.say({"openai_api_key": episode.api_key}).choices[0].message.content
        episode.end(sum(map(ord, reply)) % 101, success=True)

    return play


@pytest.fixture
def stand_in():
    """Starts a local server that answers POSTs with `answer(route, body)`: a status and a body."""

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, reply = answer(self.path, body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    servers = []
    yield start
    for server in servers:
        server.shutdown()


def test_it_imports_with_the_standard_library_alone(tmp_path):
    shutil.copy(client.__file__, tmp_path)
    for folder, module in ((tmp_path, "client"), (ROOT, "agent_trainer.client")):
        assert (
            subprocess.run([sys.executable, "-S", "-c", f"import {module}"], cwd=folder).returncode
            == 0
        )


def test_a_gateway_that_always_fails_is_called_the_stated_number_of_times(stand_in):
    calls = []
    url = stand_in(lambda route, _: (calls.append(route) or 503, {"detail": "down"}))
    with pytest.raises(GatewayError, match=r"4 time.*down"):
        Swarm(url, retries=3).run(print, ["p"], repeats=2, attempts=5)
    assert calls == ["/claim_episode"] * 4


def test_an_agent_that_always_fails_is_aborted_and_tried_the_stated_number_of_times(tmp_path):
    seen = []

    def play(problem, episode):
        seen.append(episode.api_key)
        raise KeyError("the agent's own")

    with served(tmp_path) as gate:
        with pytest.raises(KeyError, match="own"):
            Swarm(gate.url).run(play, ["p"], repeats=1, attempts=3)
        assert len(seen) == len(set(seen)) == 3 and not gate.pool()["running_episode_details"]
        with pytest.raises(TypeError, match=r"episode\.end"):
            Swarm(gate.url).run(lambda *_: None, ["p"], attempts=1)
        with pytest.raises(GatewayError, match="tasks are swarm"):
            Swarm(gate.url, "other").episode("p")


def test_play_may_return_its_reward_but_may_not_be_async(tmp_path):
    def play(problem, episode):
        gate.say({"openai_api_key": episode.api_key})
        return 0.0

    async def waiting(problem, episode):
        episode.end(1.0)

    with served(tmp_path) as gate:
        [episode] = Swarm(gate.url).run(play, ["p"], repeats=1)
        assert (episode.recorded, episode.reward) == (True, 0.0)
        with pytest.raises(TypeError, match="define it with def"):
            Swarm(gate.url).run(waiting, ["p"])


def test_an_error_after_the_end_is_logged_and_the_episode_counts_once(tmp_path, caplog):
    played = []

    def play(problem, episode):
        played.append(problem)
        player(gate)(problem, episode)
        raise OSError("the clean-up's")

    with served(tmp_path) as gate:
        logging.getLogger(client.__name__).addHandler(caplog.handler)
        [episode] = Swarm(gate.url).run(play, ["p"], repeats=1)
        logging.getLogger(client.__name__).removeHandler(caplog.handler)
    assert played == ["p"] and episode.recorded and "the clean-up's" in caplog.text


def test_the_first_finite_reward_counts_and_a_note_that_is_nan_is_missing(tmp_path):
    def play(problem, episode):
        gate.say({"openai_api_key": episode.api_key})
        with pytest.raises(ValueError, match="finite"):
            episode.end(math.nan)
        episode.end(0.25, metadata={"ratio": [math.inf]}, metrics={"mean": math.nan, "calls": 2})
        episode.end(0.75)

    with served(tmp_path) as gate:
        episodes = Swarm(gate.url).run(play, "pq", attempts=1)
        assert {episode.reward for episode in episodes} == {gate.metrics(1)["train/score"]}
        assert '"ratio": [null]' in json.dumps(gate.rows(1)[0])


@pytest.mark.parametrize("counts", [{"attempts": 0}, {"repeats": -1}])
def test_a_count_below_one_is_refused(counts):
    with pytest.raises(ValueError, match="1 or more"):
        Swarm(retries=0).run(print, ["p"], **{"repeats": 1} | counts)


def test_the_pool_is_bounded_and_fills_groups_with_nothing_to_spare(tmp_path):
    busy, most = set(), []

    def play(problem, episode):
        busy.add(episode.id)
        most.append(len(busy))
        player(gate)(problem, episode)
        busy.remove(episode.id)

    with served(tmp_path) as gate:
        episodes = Swarm(gate.url).run(play, [{"id": n} for n in range(6)], workers=3)
        assert len(episodes) == 12 and all(episode.recorded for episode in episodes)
        trained = [sorted(row["problem_id"] for row in gate.rows(step)) for step in (1, 2, 3)]
    assert trained == [list("0011"), list("2233"), list("4455")] and 1 < max(most) <= 3


def test_a_group_that_lost_its_start_costs_one_step_and_not_every_later_one(tmp_path):
    with served(tmp_path, "rollout.episodes_per_group=4", "run.steps=5") as gate:
        gate.play("orphan", [0])
        gate.play("another", [0])
        gate.play("third", [0])
        Swarm(gate.url).train(player(gate), range(99))
    assert [gate.metrics(step)["groups/dropped"] for step in (3, 4, 5)] == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        "gateway.collection=finish_enough_episodes",
        "gateway.collection=finish_enough_non_dummy_tasks",
        "gateway.collection=any_client_agree_sync_weight",
        "gateway.collection=all_clients_agree_sync_weight",
        "rollout.max_staleness=2",
    ],
)
def test_two_clients_train_and_evaluate_to_the_end(tmp_path, setting):
    with served(tmp_path, setting, "run.steps=3", "run.eval_every=2") as gate:
        other = threading.Thread(target=Swarm(gate.url).train, args=(player(gate), "abcde"))
        other.start()
        Swarm(gate.url).train(player(gate), range(9), held_out=iter("xyz"), eval_repeats=2)
        other.join()
        gate.ended.result()
    assert gate.metrics(3)["train/grad_norm"] > 0 and gate.metrics(3)["eval/problems"] == 3


def test_held_out_problems_that_are_never_played_get_a_warning(tmp_path, caplog):
    with served(tmp_path, "run.steps=1", "run.eval_every=0") as gate:
        Swarm(gate.url).train(player(gate), range(9), held_out="xyz")
        gate.ended.result()
    assert "held_out is not played, since the trainer has run.eval_every=0" in caplog.text
    assert "eval/problems" not in gate.metrics(1)


@pytest.mark.slow
def test_two_processes_on_the_openai_package_follow_the_schedule_and_learn(tmp_path):
    steps = [f"tasks.{task}.schedule_steps=8" for task in ("digits", "letters")]
    settings = ["experiment=swarm_tiny", "cluster=inline", "run.steps=14", "optim.lr=1e-2", *steps]
    gate, log = Served(tmp_path / "run", settings), tmp_path / "log"
    commands = [
        ("-m", "examples.spelling", task, "--url", gate.url) for task in ("digits", "letters")
    ]
    with ExitStack() as stack:
        children = [stack.enter_context(process(*c, log=log)) for c in (*commands, gate.arguments)]
        assert all(child.succeeds() for child in children)
    rows, owed = jsonl(gate.folder / "metrics.jsonl"), 0
    for row in rows[1:]:
        owed += 3 * max(0, 1 - row["step"] / 8) - row["groups/digits/completed"]
        assert abs(owed) < 1 and row["groups/completed"] == 4 and not row["groups/dropped"]
        assert row["sampler/logprob_max_diff"] < 1e-3 and row["train/turns"] == 2
    assert not any(row["groups/digits/completed"] for row in rows[8:])
    assert rows[-1]["eval/letters/score"] > 3 * rows[0]["eval/letters/score"]
    assert (gate.folder / "report.html").exists() and "Traceback" not in log.read_text()


@pytest.mark.slow
def test_a_killed_client_holds_a_step_up_only_until_its_episodes_expire(tmp_path):
    code = "from agent_trainer.client import *; import time; Swarm('%s', episode_timeout_seconds=2)"
    code += ".run(lambda *_: time.sleep(600), 'ab')"
    with served(tmp_path / "run") as gate:
        with process("-c", code % gate.url, log=tmp_path / "log"):
            until(lambda: len(gate.pool()["running_episode_details"]) == 4)
        Swarm(gate.url).run(player(gate), "cd")
        assert gate.metrics(1)["gateway/idle_episodes"] == 4
    assert Counter(row["problem_id"] for row in gate.rows(1)) == {"c": 2, "d": 2}


@pytest.mark.slow
def test_a_client_and_a_monitor_carry_on_when_the_trainer_is_killed_and_restarted(tmp_path):
    mix = ("experiment=swarm_tiny", "tasks.digits=null", "run.steps=12", "run.save_every=2")
    gate, log, seen = (
        Served(tmp_path / "run", [*OUTSIDE, *mix]),
        tmp_path / "log",
        tmp_path / "seen",
    )
    with (
        process("-m", "examples.spelling", "letters", "--url", gate.url, log=log) as agent,
        process("-m", "analysis", "watch", gate.url, log=seen) as monitor,
    ):
        with process(*gate.arguments, log=log) as trainer:
            gate.rows(3)
            until(lambda: gate.pool()["running_episode_details"])
            trainer.send_signal(signal.SIGKILL)
        with process(*gate.arguments, "run.steps=99999", log=log) as trainer:
            gate.rows(12)
            until(lambda: seen.read_text().rpartition("Waiting")[2].count("ENGINE.ROLLING"))
            trainer.send_signal(signal.SIGUSR1)
            assert trainer.wait(240) == 75 and agent.poll() is monitor.poll() is None
    steps = [row["step"] for row in jsonl(gate.folder / "metrics.jsonl")]
    assert steps == list(range(len(steps))) and "Resuming" in log.read_text()


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("2^10 - comb(5, 2) / 4", "2043/2"),
        ("-gcd(12, 18) % 4 + 0.5", "5/2"),
        ("1/0", "ZeroDivisionError"),
        ("9**9**9", "not too large"),
        ("(9**999)**999", "too large"),
        ("__import__('os').getcwd()", "not arithmetic"),
        ("1 +", "SyntaxError"),
    ],
)
def test_the_calculator_is_exact_and_runs_nothing(expression, result):
    assert result in maths_agent.use_tool("calculate", json.dumps({"expression": expression}))


# As appworld 0.1.3 declares them. The test below holds this against the package.
APPWORLD = {
    "/initialize": {"task_id", "experiment_name"},
    "/execute": {"task_id", "code"},
    "/task_completed": {"task_id"},
    "/evaluate": {"task_id", "suppress_errors"},
    "/close": {"task_id"},
}


def test_the_appworld_routes_are_those_of_the_package():
    if not (spec := importlib.util.find_spec("appworld")):
        pytest.skip("needs pip install --no-deps appworld")
    folder = ROOT / spec.submodule_search_locations[0]
    trees = [
        ast.parse((folder / name).read_text())
        for name in ("serve/environment.py", "environment.py")
    ]
    nodes = [node for tree in trees for node in tree.body]
    models = [
        n for n in nodes if getattr(n, "name", "") in ("AppWorldArgs", "AppWorldInitDefaults")
    ]
    fields = {line.target.id for n in models for line in n.body if isinstance(line, ast.AnnAssign)}
    declared = {
        ast.unparse(node.decorator_list[0]): {one.arg for one in node.args.args}
        for node in nodes
        if isinstance(node, ast.AsyncFunctionDef)
    }
    declared["app.post('/initialize')"] = fields
    assert all(names <= declared[f"app.post('{route}')"] for route, names in APPWORLD.items())


def test_the_cocktail_runs_the_maths_agent_and_the_appworld_client(tmp_path, stand_in):
    world = {}

    def appworld(route, body):
        assert body.keys() == APPWORLD[route]
        if route == "/initialize":
            assert not world  # One task at a time.
            world.update(task_id=body["task_id"], instruction="Pay.", supervisor={"email": "a@b"})
        assert body["task_id"] == world["task_id"]
        world["done"] = world.get("done") or "complete_task" in body.get("code", "")
        verdict = {"success": False, "num_tests": 4, "passes": [{}] * 3, "failures": [{}]}
        outputs = {"/execute": "Printed.", "/task_completed": world["done"], "/evaluate": verdict}
        output = outputs.get(route, dict(world))
        if route == "/close":
            world.clear()
        return 200, {"output": output}

    data, tasks = tmp_path / "problems.jsonl", tmp_path / "train.txt"
    data.write_text("".join(f'{{"problem": "6 * 7 + 0 * {n}", "answer": 42}}\n' for n in range(31)))
    tasks.write_text("82e2fac_1\n")
    mix = ["experiment=swarm_tiny", "tasks.digits=null", "tasks.letters=null", "run.eval_every=0"]
    mix += ["tasks.maths.env=swarm", "tasks.appworld.env=swarm", "run.steps=1"]
    sizes = ("rollout.max_reply_tokens=200", "rollout.max_context_tokens=2048")
    call = '<tool_call>{"name": "calculate", "arguments": {"expression": "6*7"}}</tool_call>'
    code = "```python\napis.supervisor.%s()\n```"
    with served(tmp_path / "run", *mix, *sizes) as gate:
        gate.script(
            lambda prompt: (
                ("\\boxed{42}" if "\n42\n" in prompt else call)
                if "calculator" in prompt
                else code % ("complete_task" if "Printed." in prompt else "show_profile")
            )
        )
        command = [str(data), str(tasks), "--url", gate.url, "--servers", stand_in(appworld)]
        with process("-m", "examples.cocktail", *command, log=tmp_path / "log") as clients:
            assert clients.succeeds()
    metrics = gate.metrics(1)
    assert (metrics["train/maths/score"], metrics["train/appworld/score"]) == (1, 0.375)
    assert (metrics["train/turns"], metrics["client/tool_calls"]) == (2, 1)
