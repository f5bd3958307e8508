"""SIGKILL at random moments under a swarm client and an Atropos one, and then an account of every
episode that the gateway acknowledged."""

import argparse
import itertools
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import httpx

from agent_trainer.client import Episode, Swarm
from agent_trainer.data.state import BufferState
from agent_trainer.store.checkpoints import list_checkpoints
from analysis.reader import read_rows
from analysis.runs import Run
from benchmarks.gateway.trainer import Trainer, play

_SETTINGS = (
    *("experiment=swarm_tiny", "tasks.digits=null", "tasks.letters=null"),
    *("tasks.agents.env=swarm", "tasks.services.env=atropos", "run.save_every=10"),
    *("rollout.episodes_per_group=4", "rollout.max_staleness=2", "log.token_ids=true"),
)
_GROUP_SIZE = 4
_EARLY_SHARE, _START_SECONDS, _TRAINING_SECONDS = 0.15, 10, 8
_FIRST_DIGIT, _DIGITS = 50, 6  # An Atropos group's prompt spells its number in these token ids.


class Clients:
    """Each sends again what got no answer. An Atropos episode is known by its prompt and place."""

    def __init__(self, url: str) -> None:
        self._url, self._http = url, httpx.Client(timeout=60)
        self.acknowledged: list[object] = []
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=f, daemon=True) for f in (self._swarm, self._atropos)
        ]

    def _swarm(self) -> None:
        def noted(problem: int, episode: Episode) -> None:
            play(self._http, problem, episode)
            if episode.recorded:
                self.acknowledged.append(f"agents/{episode.id}")

        problems = itertools.takewhile(lambda _: not self.stopping.is_set(), itertools.count())
        Swarm(self._url, "agents").run(noted, problems, workers=8, attempts=1000)

    def _atropos(self) -> None:
        environment = self._register()
        for number in itertools.count():
            if self.stopping.is_set():
                return
            status = self._request("GET", "status-env", environment)
            if status.status_code == 404:
                environment = self._register()
            elif status.json()["self_queue_size"] >= 2:
                time.sleep(0.05)
                continue
            prompt = [_FIRST_DIGIT + int(digit) for digit in f"{number:0{_DIGITS}}"]
            group = self._sample(prompt)
            while (answer := self._request("POST", "scored_data", group | environment)).is_error:
                environment = self._register()  # The trainer has restarted since.
            assert answer.json() == {"status": "received"}
            self.acknowledged += [(*prompt, place) for place in range(_GROUP_SIZE)]

    def _register(self) -> dict[str, Any]:
        wish = {"desired_name": "numbers", "group_size": _GROUP_SIZE}
        while "env_id" not in (answer := self._request("POST", "register-env", wish).json()):
            time.sleep(0.1)
        return {"env_id": answer["env_id"]}

    def _sample(self, prompt: list[int]) -> dict[str, Any]:
        asked = {"input_ids": prompt, "sampling_params": {"n": _GROUP_SIZE}}
        answer = self._request("POST", "generate", asked).raise_for_status().json()
        replies = [one["meta_info"]["output_token_logprobs"] for one in answer]
        ids = [[token for _, token, _ in reply] for reply in replies]
        return {
            "tokens": [prompt + own for own in ids],
            "masks": [[-100] * _DIGITS + own for own in ids],
            "inference_logprobs": [[1.0] * _DIGITS + [p for p, _, _ in own] for own in replies],
            "scores": [own[0] / 1000 for own in ids],
        }

    def _request(self, method: str, route: str, body: dict[str, Any]) -> httpx.Response:
        while True:
            with suppress(httpx.TransportError):
                answer = self._http.request(method, f"{self._url}/{route}", json=body)
                if answer.status_code != 503:
                    return answer
            time.sleep(0.1)


def _name(episode_id: str, prompt_ids: Any) -> object:
    is_swarms = episode_id.startswith("agents/")
    return episode_id if is_swarms else (*prompt_ids, int(episode_id.rpartition("-")[2]))


def _account(trainer: Trainer, acknowledged: list[object]) -> None:
    run = Run.read(trainer.folder)
    rows = (row for file in run.files["training"].values() for _, row in read_rows(file))
    first_turns = [row for row in rows if row["turn"] == 0 and row["kept"]]
    trained = Counter(_name(row["episode_id"], row["input_ids"]) for row in first_turns)
    last = max(list_checkpoints(trainer.folder), key=lambda checkpoint: checkpoint.state.step)
    supplies = BufferState.read(last.folder).supplies.values()
    jobs = [job for supply in supplies for job in (*supply.unfinished, *supply.finished)]
    waiting = {_name(e.id, e.turns[0].prompt_ids) for job in jobs for e in job.episodes}
    dropped = sum(run.series("groups/dropped_episodes").values())
    dropped += sum(supply.counts.get("dropped_episodes", 0) for supply in supplies)
    known = set(acknowledged)
    counts = {
        "Acknowledged": len(known),
        "Of the swarm client": sum(isinstance(name, str) for name in known),
        "Trained": len(known & trained.keys()),
        "Trained after a recovery": sum(row["rewound_to"] is not None for row in first_turns),
        "Waiting in the last checkpoint": len(known & waiting),
        "Dropped as too stale, and counted": dropped,
        "Trained twice": (twice := sum(count > 1 for count in trained.values())),
        "Lost": (lost := len(known - trained.keys() - waiting) - dropped),
    }
    print("| Episodes | Count | Share |\n|---|---|---|")
    for label, count in counts.items():
        print(f"| {label} | {count:,.0f} | {count / len(known):.1%} |")
    if twice or lost or waiting & trained.keys():
        raise SystemExit(f"failed: see {trainer.folder}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    trainer, rng = Trainer("journal", _SETTINGS), random.Random(options.seed)
    clients = Clients(trainer.url)
    for thread in clients.threads:
        thread.start()
    try:
        for number in range(1, options.kills + 1):
            trainer.start()
            if rng.random() < _EARLY_SHARE:
                time.sleep(rng.uniform(0, _START_SECONDS))
            else:
                trainer.wait_for(lambda: trainer.step() is not None)
                time.sleep(rng.uniform(0, _TRAINING_SECONDS))
            print(f"Kill {number}, at step {trainer.step()}", flush=True)
            trainer.kill()
        trainer.start()
        before = len(clients.acknowledged)
        trainer.wait_for(lambda: len(clients.acknowledged) > before + 100)
        if not all(thread.is_alive() for thread in clients.threads):
            raise SystemExit("failed: a client has ended")
        clients.stopping.set()
        time.sleep(5)  # For the answers that are on their way.
        trainer.process.send_signal(signal.SIGUSR1)
        trainer.process.wait()
    finally:
        trainer.kill()
    _account(trainer, clients.acknowledged)


if __name__ == "__main__":
    main()
