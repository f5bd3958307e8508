"""How soon a flood of idle connections and huge prompts are refused, while a client trains.

The trainer has 5 GB of address space and 1,024 open files.
"""

import asyncio
import itertools
import resource
import threading
import time
from functools import partial

import httpx

from agent_trainer.client import Swarm
from benchmarks.gateway.trainer import Trainer, play

_CONNECTIONS = 2000
_BYTES = 32 * 2**20 - 100
_PROMPTS = {
    "float ids": b"[" + b"0.5," * (_BYTES // 4) + b"5]",
    "whole ids": b"[" + b"5," * (_BYTES // 2) + b"5]",
    "text": b'"' + b"ab " * (_BYTES // 3) + b'"',
}


def _confine() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (5 * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


async def _flood(port: int) -> list[tuple[str, float]]:
    """The status that each connection gets, and the seconds since it began to connect."""

    async def idle() -> tuple[str, float]:
        started = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        line = await asyncio.wait_for(reader.readline(), 30)
        seconds = time.perf_counter() - started
        writer.close()
        return line.decode()[9:12], seconds

    return await asyncio.gather(*(idle() for _ in range(_CONNECTIONS)))


def main() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2 * _CONNECTIONS), most))
    trainer, http = Trainer("limits", ["experiment=swarm"]), httpx.Client(timeout=60)
    client = partial(Swarm(trainer.url).run, partial(play, http), itertools.count(), attempts=99)
    trainer.start(preexec_fn=_confine)

    def report(request: str, statuses: set[str], seconds: float) -> None:
        step = trainer.step() or 0
        trainer.wait_for(lambda: (trainer.step() or 0) > step + 1)
        print(f"| {request} | {', '.join(statuses)} | {seconds:.2f} | {trainer.step()} |")

    try:
        threading.Thread(target=client, daemon=True).start()
        trainer.wait_for(trainer.step)
        print("| Request | Status | Seconds, at most | Goes on to step |\n|---|---|---|---|")
        statuses, times = zip(*asyncio.run(_flood(trainer.port)), strict=True)
        report(f"{_CONNECTIONS:,} idle connections", set(statuses), max(times))
        for kind, prompt in _PROMPTS.items():
            body, started = b'{"prompt":' + prompt + b"}", time.perf_counter()
            answer = httpx.post(f"{trainer.url}/v1/completions", content=body, timeout=60)
            report(f"32 MB of {kind}", {str(answer.status_code)}, time.perf_counter() - started)
    finally:
        trainer.kill()


if __name__ == "__main__":
    main()
