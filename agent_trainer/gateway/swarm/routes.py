"""The swarm protocol, as AgentJet's clients speak it, with a few extra fields of our own."""

import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import ConfigDict, Field

from agent_trainer.gateway.openai.shapes import Json
from agent_trainer.gateway.refusal import Body, Refusal, parse
from agent_trainer.gateway.state import Gateway
from agent_trainer.gateway.swarm.episodes import EpisodeReport, why_empty
from agent_trainer.plain import plain

Name = Annotated[str, Field(min_length=1, max_length=256)]

_MAX_NOTE_CHARACTERS = 2**16
_NO_PLACE = "No available episodes to claim."  # On this text, AgentJet soon tries again.

router = APIRouter()


class _FromClient(Body):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    client_uuid: Name
    task: Name | None = None


class _Throttle(Body):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    current_task_id: Annotated[str, Field(max_length=256)] | None = None


class _Claim(_FromClient):
    throttle_policy: _Throttle = _Throttle()  # The client throttles itself, by the pool's report.
    episode_type: Literal["train", "eval"] = "train"
    discard_episode_timeout: float = 0  # 0 or less means gateway.episode_timeout_seconds.
    declare_client_active: bool | None = None
    evaluates_step: int | None = Field(None, ge=0)  # Keeps one evaluation's episodes together.


class _Agreement(_FromClient):
    for_step: int | None = None  # Keeps a resent agreement from counting for the next batch.


class _OfEpisode(_FromClient):
    episode_uuid: Name
    declare_client_active: bool = True


class _Output(Body):
    reward: float = Field(ge=-1e30, le=1e30)
    is_success: bool | None = None
    metadata: dict[str, Any] | None = None
    log_metrics: dict[Name, Any] | None = None


class _End(_OfEpisode):
    task_id: Name
    workflow_output: _Output


@router.post("/claim_episode")
async def claim_episode(request: Request) -> Json:
    gateway, body = _gateway(request), parse(_Claim, request)
    swarm, evaluation = gateway.swarm, body.episode_type == "eval"
    pool = swarm.pool(body.task or request.state.task)
    if evaluation:
        gateway.last_evaluation = time.monotonic()
    else:  # Register it at its first try, or a faster client could agree alone before its turn.
        swarm.hear_from(body.client_uuid, pool, body.declare_client_active).awaits_sync = False
    cause = "the trainer is starting" if gateway.booting else swarm.no_room(pool, evaluation)
    name = url = key = ""
    if not cause:
        timeout = (
            max(0, body.discard_episode_timeout) or gateway.config.gateway.episode_timeout_seconds
        )
        step = (
            pool.version if body.evaluates_step is None else min(pool.version, body.evaluates_step)
        )
        evaluates = step if evaluation else None
        limits = gateway.config.mix[pool.name].rollout
        episode = swarm.claim(body.client_uuid, pool, evaluates, timeout, gateway.ready(), limits)
        episode.problem_hint = body.throttle_policy.current_task_id or ""
        swarm.is_throttled |= bool(episode.problem_hint)
        name, url, key = episode.id, f"{request.base_url}v1", episode.key
    return {
        "success": not cause,
        "client_uuid": body.client_uuid,
        "episode_uuid": name,
        "openai_base_url": url,
        "openai_api_key": key,
        "fail_cause": f"{_NO_PLACE} ({cause})" if cause else "",
        "for_step": pool.next_step,
        "drops_parts": pool.drops_parts,
        **_news(gateway, body.client_uuid),
    }


@router.post("/end_episode")
async def end_episode(request: Request) -> Json:
    gateway, body = _gateway(request), parse(_End, request)
    output = body.workflow_output
    info = plain({n: v for n in ("metadata", "log_metrics") if (v := getattr(output, n))})
    if len(str(info)) > _MAX_NOTE_CHARACTERS:
        raise Refusal(413, f"metadata and log_metrics may have {_MAX_NOTE_CHARACTERS} characters")
    episode = gateway.swarm.open.get(body.episode_uuid)
    answer = _end(
        gateway, body, EpisodeReport(body.task_id, output.reward, output.is_success, info)
    )
    if episode and not episode.evaluation and answer["recorded"]:
        gateway.add_client_metrics(info.get("log_metrics", {}))
    elif episode and not episode.policy.turns:
        gateway.notice(f"an episode is left out, as {why_empty(episode)}")
    await gateway.synced()
    return answer


@router.post("/abort_episode")
async def abort_episode(request: Request) -> Json:
    return _end(_gateway(request), parse(_OfEpisode, request), None)


@router.post("/can_continue_episode")
async def can_continue_episode(request: Request) -> Json:
    body = parse(_OfEpisode, request)
    episode = _gateway(request).swarm.open.get(body.episode_uuid)
    if episode is None or episode.client != body.client_uuid:
        return {"can_continue": False}
    trainable = episode.pool.is_open and not episode.pool.too_old(episode.version)
    return {"can_continue": episode.evaluation or trainable}


@router.post("/agree_sync_weight")
async def agree_sync_weight(request: Request) -> Json:
    gateway, body = _gateway(request), parse(_Agreement, request)
    if not gateway.config.gateway.by_agreement:
        raise Refusal(
            400,
            f"gateway.collection={gateway.config.gateway.collection} asks for no agreement: "
            "choose any_client_agree_sync_weight or all_clients_agree_sync_weight",
        )
    pools, name = gateway.swarm.pools.values(), body.client_uuid
    own = [pool for pool in pools if name in pool.clients and pool.clients[name].active]
    step = body.for_step or max(pool.next_step for pool in pools)
    for pool in own:
        client = gateway.swarm.hear_from(name, pool)
        client.agreed |= pool.next_step == step
        client.awaits_sync = body.for_step is None
        pool.on_change()
    return {
        "success": bool(own),
        "failure_reason": ""
        if own
        else "this client is not active: claim a training episode first",
        "for_step": step,
        "pending": any(pool.next_step == step and not pool.is_empty for pool in own),
        **_news(gateway, name),
    }


@router.post("/start_engine")
@router.post("/stop_engine")
@router.post("/sync_train_config")
async def control_the_engine() -> None:
    raise Refusal(
        403,
        "a client cannot start, stop or configure this trainer, since that would let it run code "
        "on the trainer's machine. The command that starts the trainer sets its config: leave out "
        "force_restart, or restart the trainer there",
    )


def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    if not gateway.swarm.pools:
        raise Refusal(404, "this run has no swarm task: start it with experiment=swarm")
    return gateway


def _end(gateway: Gateway, body: _OfEpisode, outcome: EpisodeReport | None) -> Json:
    gateway.ready()  # Until then, episodes that ended before a restart are unknown.
    if (episode := gateway.swarm.open.get(body.episode_uuid)) and episode.evaluation:
        gateway.last_evaluation = time.monotonic()
    lost = gateway.swarm.end(
        body.client_uuid, body.episode_uuid, outcome, body.declare_client_active
    )
    answer = {"success": True, "recorded": not lost, "reason": lost or ""}
    return answer | _news(gateway, body.client_uuid)


def _news(gateway: Gateway, client: str) -> Json:
    step = None if gateway.booting else gateway.step
    gateway.tell(client, gateway.finished)
    return {"global_step": step, "finished": gateway.finished}
