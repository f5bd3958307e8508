"""Atropos's trajectory API."""

import math
import re
import time
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from pydantic import Field

from agent_trainer.gateway.atropos.groups import GroupReader, ScoredGroup, parse_group
from agent_trainer.gateway.atropos.queue import AtroposQueue, Environment
from agent_trainer.gateway.atropos.repeats import is_repeat, names_of
from agent_trainer.gateway.openai.shapes import Json
from agent_trainer.gateway.refusal import Body, Refusal, parse
from agent_trainer.gateway.state import Gateway
from agent_trainer.plain import plain
from agent_trainer.trajectory import Episode

_ENDLESS = 10**9  # A queue size that makes an environment exit, whatever its total_steps.

router = APIRouter()


class _Registration(Body):
    desired_name: str = Field("", max_length=256)
    weight: float = Field(1.0, le=1e9)  # A negative weight means the default.
    group_size: int | None = Field(None, ge=1)
    min_batch_allocation: float = Field(0.0, ge=0, le=1)


class _OfEnvironment(Body):
    env_id: int


@router.get("/wandb_info")
async def wandb_info(request: Request) -> Json:
    gateway = _gateway(request)
    return {"group": gateway.folder.name, "project": gateway.config.log.wandb_project}


@router.post("/register-env")
async def register_env(request: Request) -> Json:
    gateway, body = _gateway(request), parse(_Registration, request)
    queue = _queue(gateway, request.state.task, body.desired_name)
    if gateway.booting:
        return {"status": "wait for the trainer to start"}
    if (body.group_size or 0) > (most := _batch_size(gateway)):
        raise Refusal(
            400,
            f"group_size {body.group_size} is over the batch of {most} sequences: "
            "raise rollout.episodes_per_group to it",
        )
    stem = re.sub(r"[^\w-]+", "_", body.desired_name)[:64] or "env"
    weight = body.weight if body.weight >= 0 else 1.0
    environment = queue.register(stem, weight, body.min_batch_allocation, body.group_size)
    gateway.tell(str(environment.id), finished=False)
    return {
        "status": "success",
        "env_id": environment.id,
        "wandb_name": environment.name,
        "checkpoint_dir": str(gateway.folder),
        "starting_step": gateway.step,
        "checkpoint_interval": gateway.config.run.save_every or -1,
        "num_steps": gateway.config.run.steps,
    }


@router.post("/disconnect-env")
async def disconnect_env(request: Request) -> Json:
    gateway = _gateway(request)
    queue, environment = _find(gateway, parse(_OfEnvironment, request).env_id)
    environment.seen = -math.inf
    gateway.tell(str(environment.id), finished=True)
    queue.on_change()
    return {"status": "success"}


@router.get("/info")
async def info(request: Request) -> Json:
    gateway = _gateway(request)
    length = gateway.limits(None).max_context_tokens + 1  # Environments keep below it.
    return {"batch_size": _batch_size(gateway), "max_token_len": length}


@router.get("/status-env")
async def status_env(request: Request) -> Json:
    """Reports the step and the queue, from which an environment decides to pause or to exit.

    It pauses by `queue_size`, and exits by that and the step. So `queue_size` is this environment's
    own queue, scaled to read as the steps that it has supplied. It never exceeds the steps that are
    left, since queued groups may still expire.
    """
    gateway = _gateway(request)
    asked = parse(_OfEnvironment, request.state.body or dict(request.query_params))
    queue, environment = _find(gateway, asked.env_id)
    environment.seen, finished = time.monotonic(), queue.next_step > gateway.config.run.steps
    gateway.tell(str(environment.id), finished)
    usual = gateway.config.mix[queue.name].rollout.episodes_per_group
    size = min(environment.group_size or environment.last_size or usual, _batch_size(gateway))
    batches = min(queue.batches_queued(environment), gateway.config.run.steps - gateway.step)
    return {
        "current_step": queue.next_step if finished else gateway.step,
        "queue_size": _ENDLESS
        if finished
        else int(batches * (_batch_size(gateway) // size) + 1e-9),
        "self_queue_size": queue.queued(environment),
        "max_group_size": max(size, *(one.group_size or 1 for one in queue.live)),
        "unallocated_fraction": 1 - environment.minimum,
        "env_weight": max(0.01, queue.share(environment)),
    }


@router.get("/status")
async def status(request: Request) -> Json:
    gateway = _gateway(request)
    queued = sum(queue.finished for queue in gateway.queues.values())
    return {"current_step": gateway.step, "queue_size": queued}


@router.get("/latest_example")
async def latest_example(request: Request) -> Response:
    return JSONResponse(_gateway(request).latest_group)


@router.post("/scored_data")
async def scored_data(request: Request) -> Json:
    await _receive(request, [request.state.body])
    return {"status": "received"}


@router.post("/scored_data_list")
async def scored_data_list(request: Request) -> Json:
    if not isinstance(groups := request.state.body, list):
        _gateway(request).note_refused(refusal := Refusal(400, "send a JSON list of groups"), 1)
        raise refusal
    await _receive(request, groups)
    return {"status": "received", "groups_processed": len(groups)}


async def _receive(request: Request, posted: list[Any]) -> None:
    """Queues all the posted groups, or none if any is refused. Repeated posts are skipped."""
    gateway = _gateway(request)
    gateway.ready()
    try:
        new = _new_groups(gateway, request.state.task, posted)
    except Refusal as refusal:
        gateway.note_refused(refusal, len(posted))
        raise
    for queue, environment, episodes, content in new:
        queue.add(environment, episodes, content)
    if repeated := len(posted) - len(new):
        gateway.counts["repeated"] += repeated
        gateway.notice("a group was posted again, and counts once. See gateway/repeated_groups")
    if posted:
        gateway.latest_group = plain(posted[-1])
    await gateway.synced()


def _new_groups(
    gateway: Gateway, task: str | None, posted: list[Any]
) -> list[tuple[AtroposQueue, Environment, list[Episode], str]]:
    if len(posted) > (most := gateway.config.gateway.max_queued_groups):
        raise Refusal(429, f"a list may hold {most} groups, which is gateway.max_queued_groups")
    groups = list(map(parse_group, posted))
    new: list[tuple[AtroposQueue, Environment, list[Episode], str]] = []
    for group, content in zip(groups, names_of(groups), strict=True):
        if _was_received(gateway, task, group, content):
            continue
        if group.env_id is None:
            queue = _queue(gateway, task)
            environment = queue.unnamed(len(group.tokens))
        else:
            queue, environment = _find(gateway, group.env_id)
        environment.seen = time.monotonic()
        if not queue.is_open:
            raise Refusal(409, "the run has stopped taking groups")
        queue.check_room(environment, 1 + sum(other is environment for _, other, *_ in new))
        new.append((queue, environment, _episodes(gateway, queue, group), content))
        if any(group.ref_logprobs) and not gateway.config.algo.kl_coef:
            gateway.notice("ref_logprobs have no effect, because algo.kl_coef is 0")
    return new


def _was_received(gateway: Gateway, task: str | None, group: ScoredGroup, content: str) -> bool:
    """Whether this group was already accepted. After a restart, its `env_id` may be unknown."""
    queues, name = [_queue(gateway, task)] if task else list(gateway.queues.values()), None
    if known := _registered(gateway, group.env_id):
        queues, name = [known[0]], known[1].name
    return any(
        is_repeat(receipt, name, _episodes(gateway, queue, group), gateway.provenance)
        for queue in queues
        if (receipt := queue.receipts.get(content))
    )


def _episodes(gateway: Gateway, queue: AtroposQueue, group: ScoredGroup) -> list[Episode]:
    limits, temperature = gateway.config.mix[queue.name].rollout, gateway.config.rollout.temperature
    return GroupReader(gateway.ready(), gateway.provenance, limits, temperature).episodes(group)


def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    if not gateway.queues:
        raise Refusal(404, "this run has no Atropos task: start it with experiment=atropos")
    return gateway


def _queue(gateway: Gateway, task: str | None, wish: str = "") -> AtroposQueue:
    queues = gateway.queues
    name = task or (next(iter(queues)) if len(queues) == 1 else wish)
    if name not in queues:
        raise Refusal(
            400,
            f"this run's Atropos tasks are {', '.join(queues)}: give one as wandb_name, "
            "or end rollout_server_url with /task/<name>",
        )
    return queues[name]


def _registered(gateway: Gateway, env_id: int | None) -> tuple[AtroposQueue, Environment] | None:
    for queue in gateway.queues.values():
        for environment in queue.environments.values():
            if environment.id == env_id:
                return queue, environment
    return None


def _find(gateway: Gateway, env_id: int) -> tuple[AtroposQueue, Environment]:
    if known := _registered(gateway, env_id):
        return known
    raise Refusal(404, f"env_id {env_id} is not registered: start the environment again")


def _batch_size(gateway: Gateway) -> int:
    """The batch size in sequences. It only paces environments: the trainer counts groups."""
    sizes = (gateway.config.mix[name].rollout.episodes_per_group for name in gateway.queues)
    return gateway.config.rollout.groups_per_step * max(sizes)
