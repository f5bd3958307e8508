"""The state of the run and of its batch, for swarm clients and for `analysis watch`."""

import time
from collections.abc import Sequence

from fastapi import APIRouter, Request

from agent_trainer.algo.filters import has_reward_variance
from agent_trainer.gateway.openai.shapes import Json
from agent_trainer.gateway.state import Gateway
from agent_trainer.gateway.swarm.episodes import Swarm
from agent_trainer.gateway.swarm.pool import SwarmPool

router = APIRouter()


@router.get("/get_engine_status")
async def get_engine_status(request: Request) -> Json:
    gateway = request.app.state.gateway
    config, pools = gateway.config, _pools(request)
    return _status(gateway, pools) | {
        "steps": config.run.steps,
        "eval_every": config.run.eval_every,
        "groups_per_step": config.rollout.groups_per_step,
        "repeats": {pool.name: pool.repeats for pool in pools},
        "needs_agreement": any(pool.unbounded for pool in pools),
        "model": gateway.model_name,
    }


@router.get("/get_current_batch_rollout_pool_information")
async def get_pool_information(request: Request) -> Json:
    gateway, pools, now = request.app.state.gateway, _pools(request), time.monotonic()
    return {
        "sample_collection_method": f"rollout_until_{gateway.config.gateway.collection}",
        **_progress(pools),
        **_status(gateway, pools),
        "steps": gateway.config.run.steps,
        "completed_tasks_rewards": _rewards(pools),
        **_by_problem(pools),
        "running_episode_details": _running(gateway.swarm, pools),
        "tasks": {pool.name: _progress([pool]) for pool in pools},
        "clients": [
            {"client_uuid": name, "task": pool.name, "active": client.active}
            | {"agreed": client.agreed, "silent_seconds": now - client.seen}
            for pool in pools
            for name, client in pool.clients.items()
        ],
        "environments": [one for queue in gateway.queues.values() for one in queue.describe()],
    }


@router.post("/get_episode_buffer")
async def get_episode_buffer(request: Request) -> Json:
    """The open episodes, without their keys."""
    episodes, pools = request.app.state.gateway.swarm.open.values(), _pools(request)
    return {
        "buffer": [
            {
                "episode_uuid": episode.id,
                "episode_status": "claimed",
                "episode_type": "eval" if episode.evaluation else "train",
                "client_uuid": episode.client,
                "latest_activity_timestamp": time.time() - episode.idle_seconds,
                "discard_episode_timeout": episode.timeout_seconds,
                "llm_call_count": len(episode.policy.turns),
                "optional_task_id": episode.problem_hint,
            }
            for episode in episodes
            if episode.pool in pools
        ]
    }


@router.get("/get_server_experiment_dir")
async def get_server_experiment_dir(request: Request) -> Json:
    return {"server_experiment_dir": str(request.app.state.gateway.folder)}


def _pools(request: Request) -> list[SwarmPool]:
    swarm = request.app.state.gateway.swarm
    return [swarm.pool(request.state.task)] if request.state.task else list(swarm.pools.values())


def _status(gateway: Gateway, pools: Sequence[SwarmPool]) -> Json:
    if gateway.booting:
        state, detail = "BOOTING", "the model is loading"
    elif gateway.finished:
        state, detail = "OFFLINE", "the run has finished"
    elif any(p.shows_sync for p in pools) or not any(i.places for i in gateway.inboxes.values()):
        state, detail = "WEIGHT_SYNCING", "the weights are being updated"
    elif pools and all(pool.closing or not pool.places for pool in pools):
        state, detail = "ROLLING_POST", "the batch waits for open episodes or for other tasks"
    else:
        state, detail = "ROLLING", "the batch is being collected"
    return {
        "engine_status": f"ENGINE.{state}",
        "engine_status_detail": detail,
        "global_step": gateway.step,
        "finished": gateway.finished,
    }


def _progress(pools: Sequence[SwarmPool]) -> Json:
    groups = [(group, pool.repeats) for pool in pools for group in pool.groups]
    complete = [group for group, repeats in groups if len(group.episodes) == repeats]
    quota = sum(pool.quota for pool in pools)
    return {
        "completed_episodes": sum(len(group.episodes) for group, _ in groups),
        "completed_episode_target": sum(pool.quota * pool.repeats for pool in pools),
        "completed_tasks": len(complete),
        "completed_task_target": quota,
        "completed_non_dummy_tasks": sum(map(has_reward_variance, complete)),
        "completed_non_dummy_task_target": quota,
    }


def _running(swarm: Swarm, pools: Sequence[SwarmPool]) -> Json | None:
    """The open episodes, with every value as a string, as AgentJet expects.

    If clients throttle and no episode is open, it returns None. Only that tells AgentJet's throttle
    that nobody else is filling the batch. A lone client whose ratio is under 1 would otherwise wait
    for ever.
    """
    running = {
        name: {
            "client_uuid": episode.client,
            "task": episode.pool.name,
            "episode_type": "eval" if episode.evaluation else "train",
            "llm_call_count": str(len(episode.policy.turns)),
            "idle_seconds": f"{episode.idle_seconds:.1f}",
            "discard_episode_timeout": f"{episode.timeout_seconds:g}",
            "episode_status": "claimed",
            "time_since_last_activity": f"{episode.idle_seconds:.1f}s",
            "optional_task_id": episode.problem_hint,
        }
        for name, episode in swarm.open.items()
        if episode.pool in pools
    }
    return None if swarm.is_throttled and not running else running


def _by_problem(pools: Sequence[SwarmPool]) -> Json:
    """What AgentJet's throttle reads: each problem's ended episodes, and their clients."""
    episodes: dict[str, list[str]] = {}
    clients: dict[str, list[str]] = {}
    for pool in pools:
        for episode in (episode for group in pool.groups for episode in group.episodes):
            problem = (pool.prefix if len(pools) > 1 else "") + episode.problem_id
            episodes.setdefault(problem, []).append(uuid := episode.id.removeprefix(pool.prefix))
            clients.setdefault(problem, []).append(pool.receipts.get(uuid, ""))
    return {
        "completed_tasks_details": episodes,
        "completed_tasks_client_uuids": clients,
        "task_expected_num_repeat": max((pool.repeats for pool in pools), default=0),
    }


def _rewards(pools: Sequence[SwarmPool]) -> dict[str, list[float]]:
    rewards: dict[str, list[float]] = {}
    for pool in pools:
        for episode in (episode for group in pool.groups for episode in group.episodes):
            rewards.setdefault(pool.prefix + episode.problem_id, []).append(episode.score)
    return rewards
