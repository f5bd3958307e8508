"""Episodes a second through the gateway, with the journal and without it.

One trainer collects, and does not train. Its journal is switched off and on in turn, so that a
change in the machine's speed meets both alike.
"""

import asyncio
import itertools
import signal
import sys
import time
from typing import Any

import aiohttp

from agent_trainer import cli
from agent_trainer.data.arrivals import Arrivals
from benchmarks.gateway.trainer import Trainer

_EPISODES_AT_ONCE, _GROUP_SIZE = 256, 8
_ROUNDS, _EPISODES_A_ROUND = 12, 1024
_SETTINGS = (
    *("experiment=swarm", "mode=collect", f"rollout.episodes_per_group={_GROUP_SIZE}"),
    *("rollout.groups_per_step=64", "rollout.max_staleness=4"),
)


async def _round(url: str, number: int) -> float:
    """Returns its seconds."""
    places = iter(range(_EPISODES_A_ROUND))
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as http:

        async def post(route: str, body: dict[str, Any], key: str = "") -> Any:
            headers = {"Authorization": f"Bearer {key}"}
            async with http.post(route, json=body, headers=headers, raise_for_status=True) as got:
                return await got.json()

        async def play(problem: str) -> None:
            me = {"client_uuid": "benchmark"}
            while not (claim := await post("/claim_episode", me))["success"]:
                await asyncio.sleep(0.05)
            messages = list[Any]()
            for request in (f"Problem {problem}. " * 20, "Go on"):
                messages.append({"role": "user", "content": request})
                body = {"messages": messages}
                answer = await post("/v1/chat/completions", body, claim["openai_api_key"])
                messages.append(answer["choices"][0]["message"])
            end = {"episode_uuid": claim["episode_uuid"], "workflow_output": {"reward": 1}}
            if not (await post("/end_episode", me | end | {"task_id": problem}))["recorded"]:
                raise SystemExit("failed: an episode was not recorded")

        async def work() -> None:
            for place in places:
                await play(f"{number}-{place // _GROUP_SIZE}")

        started = time.perf_counter()
        await asyncio.gather(*(work() for _ in range(_EPISODES_AT_ONCE)))
        return time.perf_counter() - started


def _serve() -> None:
    """The trainer, in which SIGUSR2 switches the journal."""
    ways = itertools.cycle([lambda *_: None, Arrivals.add])
    signal.signal(signal.SIGUSR2, lambda *_: setattr(Arrivals, "add", next(ways)))
    sys.exit(cli.main(sys.argv[1:]))


def main() -> None:
    trainer = Trainer("throughput", _SETTINGS, ("-m", "benchmarks.gateway.throughput"))
    seconds: dict[bool, list[float]] = {True: [], False: []}
    trainer.start()
    try:
        trainer.wait_for(lambda: trainer.step() is not None)
        asyncio.run(_round(trainer.url, -1))
        is_on = True
        for number in range(_ROUNDS):
            if number % 2:  # On, off, off, on, and so forth.
                trainer.process.send_signal(signal.SIGUSR2)
                is_on = not is_on
            seconds[is_on].append(asyncio.run(_round(trainer.url, number)))
    finally:
        trainer.kill()
    rates = {is_on: _EPISODES_A_ROUND * len(own) / sum(own) for is_on, own in seconds.items()}
    for is_on, own in seconds.items():
        span = f"{_EPISODES_A_ROUND / max(own):.0f} to {_EPISODES_A_ROUND / min(own):.0f}"
        print(f"Journal {'on' if is_on else 'off'}: {rates[is_on]:.0f} episodes a second ({span})")
    print(f"The journal costs {1 - rates[True] / rates[False]:.1%}.")


if __name__ == "__main__":
    _serve() if sys.argv[1:] else main()
