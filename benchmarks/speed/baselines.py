"""The same step in TRL, and in plain transformers.

`generate` does all its usual work, but is steered to the replies that our sampler drew. So every
trainer updates on the same tokens, and their gradient norms can be compared.
"""

import statistics
import tempfile
import time
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from benchmarks.speed.workload import LEARNING_RATE, Exchange, Ids, Played, Workload

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class _Row(NamedTuple):
    episode: int
    ids: Ids
    is_reply: list[int]


def trl_step(
    workload: Workload, played: list[Played], micro_batch: int, rollout: str
) -> dict[str, Any]:
    """For full histories only, since TRL takes an episode as one sequence."""
    import datasets
    import trl

    rollouts = []
    ends: list[float] = []

    def rollout_func(prompts: list[str], trainer: Any) -> dict[str, Any]:
        episodes = played[len(ends)]
        rollouts.append((_now(), _roll_out(trainer.model, workload, episodes, rollout)))
        rows = [(row, row.is_reply.index(1)) for row in _rows(episodes, joined=True)]
        return {
            "prompt_ids": [list(row.ids[:start]) for row, start in rows],
            "completion_ids": [list(row.ids[start:]) for row, start in rows],
            "logprobs": None,
            "env_mask": [row.is_reply[start:] for row, start in rows],
        }

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(_now())

    with tempfile.TemporaryDirectory() as folder:
        settings = trl.GRPOConfig(
            folder,
            max_steps=len(played),
            num_generations=workload.group_size,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=len(workload.episodes) // micro_batch,
            learning_rate=LEARNING_RATE,
            lr_scheduler_type="constant",
            temperature=workload.temperature,
            loss_type="dapo",
            beta=0.0,
            use_cpu=_DEVICE == "cpu",
            bf16=False,
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        rewards: Any = lambda **_: [workload.reward(one) for one in workload.episodes]  # noqa: E731
        trainer = trl.GRPOTrainer(
            _load(workload),
            rewards,
            settings,
            datasets.Dataset.from_dict({"prompt": ["unused"] * len(played) * workload.groups}),
            processing_class=transformers.AutoTokenizer.from_pretrained(workload.model),
            callbacks=[Clock()],
            rollout_func=rollout_func,
        )
        trainer.train()
    started, seconds = rollouts[-1]
    norms = [row["grad_norm"] for row in trainer.state.log_history if "grad_norm" in row]
    return {"rollout": seconds, "update": ends[-1] - started - seconds, "grad_norm": norms[-1]}


def rows_step(
    workload: Workload, played: list[Played], micro_batch: int, rollout: str
) -> dict[str, Any]:
    """Leaner than RAGEN itself: little padding, no pass for old log-probs, few logits.

    The reference step has a row for each turn, as RAGEN does. An agent's turns share a row
    wherever one goes on from another.
    """
    model = _load(workload)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    for episodes in played:
        seconds, started = _roll_out(model, workload, episodes, rollout), _now()
        _backward_rows(model, workload, _rows(episodes, workload.is_agent), micro_batch)
        norm = float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
        optimizer.step()
        optimizer.zero_grad()
    return {"rollout": seconds, "update": _now() - started, "grad_norm": norm}


def generate_rollout(workload: Workload, played: list[Played], rollout: str) -> dict[str, Any]:
    model = _load(workload)
    seconds = [_roll_out(model, workload, episodes, rollout) for episodes in played]
    return {"rollout": seconds[-1], "update": 0.0}


def _rows(played: Played, joined: bool) -> list[_Row]:
    rows: list[_Row] = []
    for episode, turns in enumerate(played):
        for before, turn in zip([None, *turns], turns, strict=False):
            known = rows.pop().is_reply if joined and before and before.starts(turn.prompt) else []
            is_reply = known + [0] * (len(turn.prompt) - len(known)) + [1] * len(turn.reply)
            rows.append(_Row(episode, turn.prompt + turn.reply, is_reply))
    return rows


def _backward_rows(model: Any, work: Workload, rows: list[_Row], micro_batch: int) -> None:
    rewards = [work.reward(episode) for episode in work.episodes]
    group = rewards[: work.group_size]  # All groups have the same rewards.
    advantages = (torch.tensor(rewards) - statistics.mean(group)) / statistics.stdev(group)
    tokens, rows = sum(sum(row.is_reply) for row in rows), sorted(rows, key=lambda r: len(r.ids))
    for start in range(0, len(rows), micro_batch):
        batch = rows[start : start + micro_batch]
        ids = _padded([row.ids for row in batch], "right")
        trained = _padded([row.is_reply for row in batch], "right")[:, 1:].bool()
        hidden = model.base_model(ids[:, :-1], use_cache=False).last_hidden_state
        logits = model.get_output_embeddings()(hidden[trained]) / work.temperature
        logprobs = logits.log_softmax(-1).gather(-1, ids[:, 1:][trained][:, None])[:, 0]
        own = advantages[[row.episode for row in batch]].to(_DEVICE)
        ratios = (logprobs - logprobs.detach()).exp()
        (-(ratios * own[:, None].expand_as(trained)[trained]).sum() / tokens).backward()


def _roll_out(model: Any, work: Workload, played: Played, kind: str) -> float:
    """Seconds taken. `kind` is plain, cached (keeps the KV cache between turns) or skip."""
    started = _now()
    if kind == "skip":
        return 0.0
    cache = ids = mask = None
    for turn in range(max(map(len, played))):
        going_on = [index for index, turns in enumerate(played) if turn < len(turns)]
        played = [played[index] for index in going_on]
        prompts, replies = zip(*(turns[turn] for turns in played), strict=True)
        keeps = (
            kind == "cached" and turn and all(e[turn - 1].starts(e[turn].prompt) for e in played)
        )
        if keeps:
            prompts = tuple(_new_part(e[turn - 1], e[turn].prompt) for e in played)
        new_ids, new_mask = _padded(prompts, "left"), _padded(_ones(prompts), "left")
        if keeps and cache and ids is not None and mask is not None:
            if len(going_on) < len(ids):
                cache.batch_select_indices(torch.tensor(going_on, device=_DEVICE))
            ids = torch.cat([ids[going_on], new_ids], 1)
            mask = torch.cat([mask[going_on], new_mask], 1)
        else:
            cache, ids, mask = transformers.DynamicCache(config=model.config), new_ids, new_mask
        ids = _generate(model, work, ids, mask, cache, _padded(replies, "right"))
        mask = torch.cat([mask, _padded(_ones(replies), "right")], 1)
    return _now() - started


def _generate(
    model: Any, work: Workload, ids: Tensor, mask: Tensor, cache: Any, wanted: Tensor
) -> Tensor:
    """As ever in `generate`, a row that has ended is padded until the longest ends."""
    output = model.generate(
        input_ids=ids,
        attention_mask=mask,
        past_key_values=cache,
        logits_processor=[_Steering(wanted)],
        do_sample=True,
        temperature=work.temperature,
        top_k=0,
        max_new_tokens=wanted.shape[1],
        eos_token_id=[],
        pad_token_id=0,
        use_cache=True,
    )
    if not torch.equal(output[:, ids.shape[1] :], wanted):
        raise RuntimeError("generate did not produce the replies that it was steered to")
    return output


class _Steering:
    def __init__(self, wanted: Tensor) -> None:
        self._columns = iter(wanted.T)

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        return logits.scatter_(1, next(self._columns)[:, None], 1e4)


def _new_part(before: Exchange, prompt: Ids) -> Ids:
    return prompt[len(before.prompt) + len(before.reply) :]


def _ones(rows: Any) -> list[list[int]]:
    return [[1] * len(row) for row in rows]


def _padded(rows: Any, side: str) -> Tensor:
    tensors = [torch.tensor(row, device=_DEVICE) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side=side)


def _load(workload: Workload) -> Any:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        workload.model, dtype=torch.float32
    )
    return model.to(_DEVICE)


def _now() -> float:
    if _DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
