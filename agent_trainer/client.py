"""A client for swarm training. It needs only the standard library, so it can be copied anywhere.

def play(problem, episode):
    llm = openai.OpenAI(base_url=episode.base_url, api_key=episode.api_key, max_retries=0)
    ...
    episode.end(reward)

Swarm("http://127.0.0.1:8000").train(play, problems)
"""

import inspect
import itertools
import json
import logging
import math
import os
import random
import time
import urllib.error
import urllib.request
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from http.client import HTTPException
from typing import Any, TypeVar

__all__ = ["Episode", "GatewayError", "RunFinished", "Swarm", "overflowed"]

T = TypeVar("T")

_POLL_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_TIMEOUT_SECONDS = 120

_log = logging.getLogger(__name__)


class GatewayError(Exception):
    """A request failed. `status` is the refusal's HTTP status, or None if no answer came."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class RunFinished(Exception):
    """The trainer has done its last step, and takes no more training episodes."""


def overflowed(reply: str | None) -> bool:
    """Whether a reply's text is the gateway's notice that the prompt was too long."""
    return (reply or "").startswith("Exceeded max model context length. token_overflow")


@dataclass
class Episode:
    """One claimed episode. As a context manager, it is aborted unless `end` was called."""

    problem_id: str
    """The id of its problem. Episodes with the same one form a group."""
    evaluation: bool
    """Whether it is a held-out episode, which is never trained on."""
    id: str
    """The id that the trainer gave it."""
    base_url: str
    """The base URL for the agent's SDK."""
    api_key: str = field(repr=False)
    """The API key for the agent's SDK. Each reply to this key is a turn of the episode."""
    _post: Callable[..., dict[str, Any]] = field(repr=False)
    reward: float | None = None
    """The reward that it was ended with."""
    recorded: bool = False
    """Whether the trainer kept the episode. It keeps none that expired or spanned a restart."""
    reason: str = ""
    """Why the trainer did not keep it."""
    _open: bool = True

    def end(
        self,
        reward: float,
        success: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
    ) -> None:
        """Reports the episode's reward, and whether it succeeded.

        `metadata` goes into the trajectory file, and `metrics` are averaged over each step's
        training episodes. In both, NaN and infinity count as missing.
        Only the first call has an effect.
        """
        if success is not None and success not in (0, 1):
            raise ValueError(f"success must be True, False or None, not {success!r}")
        if not math.isfinite(reward := float(reward)):
            raise ValueError(f"reward must be a finite number, not {reward}")
        if not self._open:
            return
        numbers = {name: float(value) for name, value in (metrics or {}).items()}
        output = {
            "reward": reward,
            "is_success": None if success is None else bool(success),
            "metadata": json.loads(json.dumps(dict(metadata or {})), parse_constant=lambda _: None),
            "log_metrics": {name: value for name, value in numbers.items() if math.isfinite(value)},
        }
        self._close("end_episode", task_id=self.problem_id, workflow_output=output)
        self.reward = reward

    def abort(self) -> None:
        """Gives the episode up, so that it is neither scored nor trained on."""
        self._close("abort_episode")

    def can_continue(self) -> bool:
        """Whether the episode can still be trained on, and so is worth finishing."""
        return bool(self._post("can_continue_episode", episode_uuid=self.id)["can_continue"])

    def __enter__(self) -> "Episode":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.abort()

    def _close(self, route: str, **body: Any) -> None:
        if not self._open:
            return
        try:
            answer = self._post(route, episode_uuid=self.id, **body)
        except GatewayError as error:
            # If the gateway is unreachable, close the episode, so that `abort` does not retry too.
            self._open = error.status is not None
            if "no such episode" not in str(error):
                raise
            answer = {"recorded": False, "reason": str(error)}
        self._open, self.recorded, self.reason = False, answer["recorded"], answer["reason"]


class Swarm:
    """One client of one task. Threads may share it.

    `task` is needed where the run has several swarm tasks. A request that gets no answer is sent
    again `retries` times, at most 5 s apart, which lets the trainer restart. With `active=False`,
    the trainer never waits for this client to agree to a weight update.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        task: str | None = None,
        *,
        token: str | None = None,
        retries: int = 120,
        episode_timeout_seconds: float | None = None,
        active: bool = True,
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError("url must start with http://, as in http://127.0.0.1:8000")
        self._url = url.rstrip("/").removesuffix("/v1") + (f"/task/{task}" if task else "")
        token = (token or os.environ.get("AGENT_TRAINER_TOKEN", "")).strip()
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._retries, self._timeout = retries, episode_timeout_seconds
        self._identity = {"client_uuid": uuid.uuid4().hex, "declare_client_active": active}
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.step: int | None = None  # The trainer's step, as it last reported it.
        self.finished = False
        self._is_waiting = False  # For the gateway, which one thread has then warned of.
        self._claimed: dict[str, Any] = {}  # The answer to the last granted training claim.

    def status(self) -> dict[str, Any]:
        """The trainer's answer to `/get_engine_status`."""
        return self._request("get_engine_status")

    def episode(self, problem_id: str, evaluation: bool = False) -> Episode:
        """Waits for room, and claims an episode. Episodes with one `problem_id` form a group."""
        while (episode := self._claim(problem_id, evaluation)) is None:
            if self.finished and not evaluation:
                raise RunFinished
            time.sleep(_POLL_SECONDS)
        return episode

    def agree(self) -> None:
        """Agrees to a weight update, and waits until the trainer has taken the batch."""
        answer = self._post("agree_sync_weight", for_step=self._claimed.get("for_step"))
        while answer["pending"] and not self.finished:
            time.sleep(_POLL_SECONDS)
            answer = self._post("agree_sync_weight", for_step=answer["for_step"])

    def run(
        self,
        play: Callable[[T, Episode], float | None],
        problems: Iterable[T],
        *,
        repeats: int | None = None,
        workers: int = 16,
        attempts: int = 3,
        evaluation: bool = False,
    ) -> list[Episode]:
        """Plays each problem `repeats` times, by default as often as a group needs.

        `play` is an ordinary function, which runs in one of `workers` threads. It calls
        `episode.end`, or returns the reward. If it raises, the episode is aborted and tried again,
        and the error of the last of its `attempts` is raised here. An error that comes after the
        trainer has recorded the episode is only logged.
        This method returns early when the run finishes. A problem is identified by its `id`, or
        else by its text, which is hashed if it is long.
        """
        repeats = repeats or (1 if evaluation else self._repeats())
        return list(_Pool(self, play, workers, attempts).played(problems, repeats, evaluation))

    def train(
        self,
        play: Callable[[T, Episode], float | None],
        problems: Sequence[T],
        held_out: Iterable[T] = (),
        *,
        eval_repeats: int = 1,
        workers: int = 16,
        attempts: int = 3,
    ) -> None:
        """Plays shuffled `problems` until the run finishes, under any collection method.

        `held_out` is played at the start, every `run.eval_every` steps, and at the end. With
        `run.eval_every=0`, it is never played.
        """
        held_out = list(held_out) if isinstance(held_out, Iterator) else held_out
        if not problems:
            raise ValueError("problems is empty: give at least one")
        status, repeats, evaluated = self.status(), self._repeats(), None
        every, pool = status["eval_every"] if held_out else 0, _Pool(self, play, workers, attempts)
        if held_out and not every:
            _log.warning("held_out is not played, since the trainer has run.eval_every=0")
        stream = (p for _ in itertools.count() for p in random.sample(problems, len(problems)))

        def evaluate_if_due(claimed: Episode | None = None) -> bool:
            nonlocal evaluated
            if not every or self.step is None or self.step == evaluated:
                return False
            if (
                evaluated is not None
                and self.step // every == evaluated // every
                and not self.finished
            ):
                return False
            if claimed:
                claimed.abort()
            evaluated = self.step
            deque(pool.played(held_out, eval_repeats, evaluation=True), 0)
            return True

        while not self.finished:
            count = status["groups_per_step"] if status["needs_agreement"] else None
            deque(pool.played(itertools.islice(stream, count), repeats, False, evaluate_if_due), 0)
            if not self.finished:
                self.agree()
        evaluate_if_due()

    def _repeats(self) -> int:
        sizes = self.status()["repeats"]
        if len(sizes) != 1:
            raise GatewayError(f"this run's swarm tasks are {list(sizes)}: name one as task", 400)
        return next(iter(sizes.values()))

    def _claim(self, problem_id: str, evaluation: bool, step: int | None = None) -> Episode | None:
        got = self._post(
            "claim_episode",
            episode_type="eval" if evaluation else "train",
            discard_episode_timeout=self._timeout,
            evaluates_step=step,
        )
        if not got["success"]:
            return None
        self._claimed = self._claimed if evaluation else got
        details = got["episode_uuid"], got["openai_base_url"], got["openai_api_key"]
        return Episode(str(problem_id), evaluation, *details, self._post)

    def _post(self, route: str, **body: Any) -> dict[str, Any]:
        answer = self._request(route, json.dumps(self._identity | body).encode())
        if "finished" in answer:
            self.step, self.finished = answer["global_step"], self.finished or answer["finished"]
        return answer

    def _request(self, route: str, data: bytes | None = None) -> dict[str, Any]:
        request = urllib.request.Request(f"{self._url}/{route}", data, self._headers)
        for attempt in itertools.count():
            try:
                with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                    self._is_waiting = False
                    return json.load(response)
            except urllib.error.HTTPError as error:
                fault = error.read().decode(errors="replace")
                with suppress(ValueError, LookupError, TypeError):
                    fault = json.loads(fault)["detail"]
                if error.code < 500:
                    raise GatewayError(f"/{route} was refused: {fault}", error.code) from None
            except (OSError, HTTPException) as error:
                fault = str(error)
            if attempt >= self._retries or self.finished:  # A finished trainer will not return.
                break
            if not attempt and not self._is_waiting:
                self._is_waiting = True
                _log.warning("the gateway does not answer (%s): waiting for it", fault)
            time.sleep(min(_LONGEST_PAUSE_SECONDS, _POLL_SECONDS * 1.5 ** min(attempt, 16)))
        raise GatewayError(
            f"/{route} failed {attempt + 1} time(s) ({fault}): is the trainer running?"
        )


@dataclass
class _Job:
    problem: Any
    left: int  # Episodes still to claim.
    attempt: int = 1
    for_step: int | None = None  # The batch that it began in.


@dataclass(frozen=True)
class _Pool:
    """Runs episodes in threads. One thread claims them in order, so groups fill one by one."""

    swarm: Swarm
    play: Callable[[Any, Episode], float | None]
    workers: int
    attempts: int

    def __post_init__(self) -> None:
        if inspect.iscoroutinefunction(self.play):
            raise TypeError("play runs in a thread: define it with def, and use asyncio.run in it")
        if self.attempts < 1:
            raise ValueError("attempts counts the first try too: give 1 or more")

    def played(
        self,
        problems: Iterable[Any],
        repeats: int,
        evaluation: bool,
        interrupts: Callable[[Episode | None], bool] = lambda claimed: False,
    ) -> Iterator[Episode]:
        """Plays each problem `repeats` times, and yields the episodes as they end.

        `interrupts` is called after each try at a claim, and returns True if it has interrupted the
        work, after aborting any claimed episode.
        """
        if repeats < 1:
            raise ValueError(f"a problem cannot be played {repeats} times: give 1 or more")
        swarm, fresh = self.swarm, (_Job(problem, repeats) for problem in problems)
        step = None  # The step at which an evaluation starts, and under which it is recorded.
        waiting: deque[_Job] = deque()
        running: dict[Future[Episode], _Job] = {}
        with ThreadPoolExecutor(self.workers) as threads:
            while evaluation or not swarm.finished:
                waiting.extend(() if waiting else itertools.islice(fresh, 1))
                if not waiting and not running:
                    return
                claims = bool(waiting) and len(running) < self.workers
                episode = (
                    swarm._claim(_id_of(waiting[0].problem), evaluation, step) if claims else None
                )
                if interrupts(episode):
                    continue
                if episode:
                    step = swarm.step if step is None else step
                    job = self._count(waiting, repeats, evaluation)
                    running[threads.submit(self._play, job.problem, episode)] = job
                elif running:
                    wait(running, _POLL_SECONDS if claims else None, FIRST_COMPLETED)
                else:
                    time.sleep(_POLL_SECONDS)
                for future in [future for future in running if future.done()]:
                    job = running.pop(future)
                    if not future.exception() and (
                        future.result().recorded or job.attempt == self.attempts
                    ):
                        yield future.result()
                    elif evaluation or not swarm.finished:
                        waiting.appendleft(self._again(job, future))

    def _count(self, waiting: deque[_Job], repeats: int, evaluation: bool) -> _Job:
        """Counts a claim for the first job. A group whose start the trainer dropped begins anew."""
        job, claimed = waiting[0], self.swarm._claimed
        if not evaluation and claimed["drops_parts"]:
            job.left = job.left if job.for_step in (None, claimed["for_step"]) else repeats
            job.for_step = claimed["for_step"]
        job.left -= 1
        return job if job.left else waiting.popleft()

    def _again(self, job: _Job, future: Future[Episode]) -> _Job:
        error = future.exception()
        if error and (job.attempt == self.attempts or isinstance(error, GatewayError)):
            raise error
        cause = repr(error) if error else future.result().reason
        _log.warning("%s is played again: %s", _id_of(job.problem), cause)
        return _Job(job.problem, 1, job.attempt + 1)

    def _play(self, problem: Any, episode: Episode) -> Episode:
        with episode:
            try:
                reward = self.play(problem, episode)
            except Exception:
                if not episode.recorded:
                    raise
                # To play it again would count the problem twice.
                _log.exception("play failed after %s was recorded", episode.problem_id)
            if episode._open:
                if reward is None:
                    raise TypeError("play returned without calling episode.end(reward) or abort()")
                episode.end(reward)
        return episode


def _id_of(problem: Any) -> str:
    name = problem.get("id") if isinstance(problem, Mapping) else getattr(problem, "id", None)
    text = str(problem if name is None else name)
    return text if 0 < len(text) <= 64 else sha256(text.encode(errors="replace")).hexdigest()[:16]
