"""Real runs with a gateway, in a thread of the test or in a process of their own."""

import asyncio
import contextlib
import itertools
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from unittest import mock

import httpx
import openai

from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.gateway import server
from agent_trainer.sampler.interface import Completion
from tests.helpers import MAIN, ROOT, jsonl

OUTSIDE = [
    "experiment=swarm",
    "model=tiny",
    "cluster=inline",
    "model.device=cpu",
    "model.tiny.layers=1",
    "model.tiny.width=32",
    "model.tiny.heads=2",
    "rollout.groups_per_step=2",
    "rollout.episodes_per_group=2",
    "rollout.max_reply_tokens=8",
    "rollout.max_context_tokens=1024",
    "run.steps=50",
    "log.report=false",
    "log.token_ids=true",
]
HELLO = [{"role": "user", "content": "Hello"}]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition):
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Served:
    def __init__(self, folder, overrides, port=None, headers=None):
        self.folder, self.port = folder, port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.arguments = [*overrides, f"run.dir={folder}", f"gateway.port={self.port}"]
        # With a limit, httpx closes connections that another thread has just taken.
        pool = {"timeout": 240, "limits": httpx.Limits(max_connections=None)}
        self.http = httpx.Client(base_url=self.url, headers=headers, **pool)
        self._openai = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="x", max_retries=0, http_client=httpx.Client(**pool)
        )

    def healthy(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/health", timeout=5).is_success

    def post(self, route, **body):
        return self.http.post(f"/{route}", json=body)

    def model(self, claim=None):
        return self._openai.with_options(api_key=claim["openai_api_key"]) if claim else self._openai

    def say(self, claim=None, messages=HELLO, **options):
        return self.model(claim).chat.completions.create(model="m", messages=messages, **options)

    def try_claim(self, client="a", **body):
        return self.post("claim_episode", client_uuid=client, **body).json()

    def claim(self, client="a", **body):
        return until(lambda: (got := self.try_claim(client, **body))["success"] and got)

    def end(self, claim, problem="p", reward=0, route="end_episode", **more):
        output = {"reward": reward, **more.pop("output", {})}
        names = {key: claim[key] for key in ("client_uuid", "episode_uuid")}
        return self.post(route, **names | more, task_id=problem, workflow_output=output)

    def play(self, problem, rewards, client="a", **body):
        for reward in rewards:
            self.say(claim := self.claim(client, **body))
            assert self.end(claim, problem, reward, **body).json()["recorded"]

    def pool(self):
        return self.http.get("/get_current_batch_rollout_pool_information").json()

    def rows(self, step, kind="traj"):
        return jsonl(until(lambda: (p := self.folder / kind / f"{step}.jsonl").exists() and p))

    def metrics(self, step):
        def found():
            text = path.read_text() if path.exists() else ""
            return text.endswith("\n") and [row for row in jsonl(path) if row["step"] == step]

        path = self.folder / "metrics.jsonl"
        return until(found)[0]

    def script(self, *replies, seconds=0):
        """From now on, replies are these in turn: texts, ids, or functions of the prompt."""
        generator, replies = self.gateway.generator, itertools.cycle(replies)

        class Route:
            rest = ()

            async def generate(_, request):
                await asyncio.sleep(seconds)
                if not _.rest:
                    reply = next(replies)
                    if callable(reply):
                        reply = reply(generator.chat.decode(request.prompt_ids))
                    _.rest = (
                        generator.chat.written_reply(reply).ids if isinstance(reply, str) else reply
                    )
                ids, _.rest = tuple(_.rest[: request.max_tokens]), _.rest[request.max_tokens :]
                versions = (self.gateway.step,) * len(ids)
                return Completion(ids, (-1.0,) * len(ids), versions, "length" if _.rest else "stop")

        generator.pool.route = lambda *_: Route()
        for episode in self.gateway.swarm.open.values():
            episode.policy.sampler = Route()


@contextlib.contextmanager
def served(folder, *overrides, **options):
    """A run in a thread. It is cancelled at the end of the block, unless it has `ended`."""
    own = Served(folder, [*OUTSIDE, *overrides], **options)
    own.ended, real = Future(), server.Gateway

    def spied(*arguments):
        own.gateway, own.task = real(*arguments), asyncio.current_task()
        return own.gateway

    def main():
        try:
            own.ended.set_result(run(load_config(own.arguments)))
        except asyncio.CancelledError:
            own.ended.set_result(None)
        except Exception as error:
            own.ended.set_exception(error)

    thread = threading.Thread(target=main, daemon=True)
    with mock.patch.object(server, "Gateway", spied):
        thread.start()
        until(lambda: own.healthy() or (own.ended.done() and own.ended.result()))
    try:
        yield own
    finally:
        with contextlib.suppress(RuntimeError):  # Its loop has closed.
            own.task.get_loop().call_soon_threadsafe(own.task.cancel)
        thread.join()
    own.ended.result()


@contextlib.contextmanager
def process(*command, log):
    """A module of this project, or with no `-m` the trainer. It never outlives the block."""
    start = [sys.executable] if command[0] in ("-m", "-c") else MAIN
    with log.open("a") as output:
        child = subprocess.Popen([*start, *command], cwd=ROOT, stdout=output, stderr=output)
    child.succeeds = lambda: child.wait(300) == 0 or print(log.read_text())
    try:
        yield child
    finally:
        child.kill()
        child.wait()
