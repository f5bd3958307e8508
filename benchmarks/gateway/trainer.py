"""A trainer with a tiny model in a process of its own, and a swarm client for it."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

from agent_trainer.client import Episode

MAIN = (str(Path(__file__).parents[2] / "main.py"),)

_TINY = (
    *("model=tiny", "model.tiny.layers=1", "model.tiny.width=32", "model.tiny.heads=2"),
    *("cluster=inline", "cluster.threads=1", "model.device=cpu", "log.report=false"),
    *("rollout.max_reply_tokens=8", "run.steps=100000", "run.eval_every=0"),
)
_PATIENCE_SECONDS = 300


class Trainer:
    def __init__(self, name: str, settings: Sequence[str], program: Sequence[str] = MAIN) -> None:
        Path("runs").mkdir(exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir="runs")).resolve() / "run"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        place = f"run.dir={self.folder}", f"gateway.port={self.port}"
        self._command = [sys.executable, *program, *settings, *_TINY, *place]

    def start(self, **options: Any) -> None:
        with self.folder.with_suffix(".log").open("a") as log:
            self.process = psutil.Popen(
                self._command, stdout=log, stderr=subprocess.STDOUT, **options
            )

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"failed: the trainer ended or hung. See {self.folder}.log")
            time.sleep(0.05)

    def step(self) -> int | None:
        """None while it starts."""
        with suppress(httpx.TransportError):
            status = httpx.get(f"{self.url}/get_engine_status").json()
            if status.get("engine_status", "ENGINE.BOOTING") != "ENGINE.BOOTING":
                return status["global_step"]
        return None

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()


def play(http: httpx.Client, problem: object, episode: Episode) -> None:
    """Two turns, paid by the length of the replies."""
    messages, key = list[Any](), {"Authorization": f"Bearer {episode.api_key}"}
    for request in (f"Problem {problem}", "Go on"):
        messages.append({"role": "user", "content": request})
        url = f"{episode.base_url}/chat/completions"
        answer = http.post(url, json={"messages": messages}, headers=key).raise_for_status()
        messages.append(answer.json()["choices"][0]["message"])
    episode.end(len(str(messages)) / 100)
