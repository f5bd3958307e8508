"""What the black-box tests share. It reaches the product only by the first release's public names.

This folder is frozen. A later release may add keys, row fields, metrics and files, and may reword
its messages. If anything else makes one of these tests fail, mend the product and not the test.

The files in `data/` were recorded from the first release, and are never written again.
"""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from threading import Thread

import httpx
import yaml

from agent_trainer.cli import main as trainer_main
from analysis.cli import main as analysis_main

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
FIXTURES = HERE.parent / "fixtures"
PATIENCE_SECONDS = 600  # This only keeps a broken run from hanging the suite.

TINY = (
    "cluster=inline model.device=cpu model.tiny.layers=1 model.tiny.width=16 model.tiny.heads=2 "
    "warm_start.steps=0 rollout.groups_per_step=2 rollout.episodes_per_group=2 "
    "rollout.max_reply_tokens=8 eval.episodes=2 run.steps=1 log.report=false"
)


def data(name):
    return yaml.safe_load((HERE / "data" / f"{name}.yaml").read_bytes())


def words(parts):
    """Text is split at spaces, and a path stays whole."""
    return [w for part in parts for w in (part.split() if isinstance(part, str) else [str(part)])]


def status(*parts):
    return trainer_main(words(parts))


def trainer(*parts):
    """Runs a command that must succeed, and returns what it printed."""
    return _printed(trainer_main, parts)


def analyse(*parts):
    return _printed(analysis_main, parts)


def _printed(main, parts):
    with redirect_stdout(io.StringIO()) as printed:
        assert main(words(parts)) == 0
    return printed.getvalue()


def composed(*parts):
    return flat(yaml.safe_load(trainer(*parts, "--cfg job")))


def flat(tree, prefix=""):
    """Gives the values by dotted key. An empty section has none."""
    values = {}
    for key, value in tree.items():
        is_section = isinstance(value, dict)
        values |= flat(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return values


def _differences(found, wanted, place):
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key, value in wanted.items():
            if key in found:
                yield from _differences(found[key], value, f"{place}[{key!r}]")
            else:
                yield f"{place}[{key!r}] is missing."
    elif isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        for index, pair in enumerate(zip(found, wanted, strict=True)):
            yield from _differences(*pair, f"{place}[{index}]")
    elif found != wanted:
        yield f"{place} is {found!r}, and not {wanted!r}."


def assert_holds(found, wanted):
    """The two are equal, except that any mapping in `found` may have further keys."""
    differences = list(_differences(found, wanted, "found"))
    assert not differences, "\n".join(differences)


def jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def rows(folder, step, kind="traj"):
    return jsonl(folder / kind / f"{step}.jsonl")


def metrics(folder):
    return {row["step"]: row for row in jsonl(folder / "metrics.jsonl")}


def missing_metrics(kind, row):
    """Lists the names that the first release wrote in such a row, and that this one lacks."""
    return sorted(set(data("metrics")[kind].split()) - set(row))


def episodes(turns):
    by_id = {}
    for row in turns:
        by_id.setdefault(row["episode_id"], []).append(row)
    return list(by_id.values())


def prompts(episode):
    """Rebuilds each turn's whole prompt in the way that the manual gives."""
    whole = []
    for row in episode:
        parent = row["parent_turn"]
        start = "" if parent is None else whole[parent] + episode[parent]["output"]
        whole.append(start + row["input"])
    return whole


def records(folder):
    """Gives the bytes of every trajectory file."""
    files = [*folder.glob("traj/*.jsonl"), *folder.glob("eval/*.jsonl")]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def bring_user_envs(folder):
    """Commands name this file by a relative path, so that no run holds an absolute one."""
    shutil.copy(HERE / "user_envs.py", folder)


def child_environment():
    own = {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    return {k: v for k, v in os.environ.items() if k != "AGENT_TRAINER_TOKEN"} | own


def python(*arguments, cwd):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=child_environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


class Gateway:
    """A trainer in a process of its own, with its gateway on loopback."""

    def __init__(self, process, url, http):
        self.process, self.url, self.http = process, url, http

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            assert self.process.poll() is None, "The trainer has ended."
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return result

    def patiently(self, work):
        """Gives up on a client's call if the trainer ends with a fault, or if the call hangs."""
        done = Future()

        def call():
            try:
                done.set_result(work())
            except Exception as error:
                done.set_exception(error)

        Thread(target=call, daemon=True).start()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not done.done():
            assert not self.process.poll() and time.monotonic() < deadline
            time.sleep(0.02)
        return done.result()

    def is_up(self):
        with suppress(httpx.TransportError):
            answer = self.http.get("/get_engine_status")
            return answer.is_success and answer.json()["engine_status"] != "ENGINE.BOOTING"

    def get(self, route, **query):
        return self.http.get(route, params=query).raise_for_status().json()

    def post(self, route, **body):
        return self.http.post(route, json=body).raise_for_status().json()

    def chat(self, episode, *texts):
        """The texts are the user's and the assistant's in turn. Returns the reply's text."""
        roles = ["user", "assistant"] * len(texts)
        messages = [{"role": r, "content": text} for r, text in zip(roles, texts, strict=False)]
        answer = self.http.post(
            f"{episode.base_url}/chat/completions",
            json={"model": "any", "messages": messages},
            headers={"Authorization": f"Bearer {episode.api_key}"},
        )
        return answer.raise_for_status().json()["choices"][0]["message"]["content"]

    def exit_status(self):
        return self.process.wait(PATIENCE_SECONDS)


@contextmanager
def gateway(*parts, cwd):
    """The trainer never outlives the block."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, ROOT / "main.py", *words(parts), f"gateway.port={port}"]
    url = f"http://127.0.0.1:{port}"
    with (
        httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False) as http,
        subprocess.Popen(command, cwd=cwd, env=child_environment()) as process,
    ):
        try:
            served = Gateway(process, url, http)
            served.until(served.is_up)
            yield served
        finally:
            process.kill()
