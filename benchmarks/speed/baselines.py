"""The same step in TRL, and in plain transformers with one row a turn.

`generate` does all its usual work, but is steered to the replies that our sampler drew. So every
trainer updates on the same tokens, and their gradient norms can be compared.
"""

import statistics
import tempfile
import time
from typing import Any

import torch
import transformers
from torch import Tensor

from benchmarks.speed.workload import LEARNING_RATE, Replies, Workload

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def trl_step(
    workload: Workload, replies: list[Replies], micro_batch: int, rollout: str
) -> dict[str, Any]:
    import datasets
    import trl

    works, rollouts = [workload.warm_up, workload], []
    ends: list[float] = []

    def rollout_func(prompts: list[str], trainer: Any) -> dict[str, Any]:
        work, sampled = works[len(ends)], replies[len(ends)]
        rollouts.append((_now(), _roll_out(trainer.model, work, sampled, rollout)))
        firsts = [work.prompt(episode, []) for episode in work.episodes]
        wholes = [work.prompt(e, sampled[e][:-1]) + sampled[e][-1] for e in work.episodes]
        mask = ([0] * work.observation_tokens + [1] * work.reply_tokens) * work.turns
        return {
            "prompt_ids": [list(first) for first in firsts],
            "completion_ids": [list(whole[len(firsts[0]) :]) for whole in wholes],
            "logprobs": None,
            "env_mask": [mask[work.observation_tokens :]] * len(firsts),
        }

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(_now())

    with tempfile.TemporaryDirectory() as folder:
        settings = trl.GRPOConfig(
            folder,
            max_steps=len(works),
            num_generations=workload.group_size,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=len(workload.episodes) // micro_batch,
            learning_rate=LEARNING_RATE,
            lr_scheduler_type="constant",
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
            datasets.Dataset.from_dict({"prompt": ["unused"] * len(works) * workload.groups}),
            processing_class=transformers.AutoTokenizer.from_pretrained(workload.model),
            callbacks=[Clock()],
            rollout_func=rollout_func,
        )
        trainer.train()
    started, seconds = rollouts[-1]
    norms = [row["grad_norm"] for row in trainer.state.log_history if "grad_norm" in row]
    return {"rollout": seconds, "update": ends[-1] - started - seconds, "grad_norm": norms[-1]}


def rows_step(
    workload: Workload, replies: list[Replies], micro_batch: int, rollout: str
) -> dict[str, Any]:
    """Leaner than RAGEN itself: no padding, no pass for old log-probs, logits for replies only."""
    model = _load(workload)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    for work, sampled in zip([workload.warm_up, workload], replies, strict=True):
        seconds, started = _roll_out(model, work, sampled, rollout), _now()
        _backward_rows(model, work, sampled, micro_batch)
        norm = float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
        optimizer.step()
        optimizer.zero_grad()
    return {"rollout": seconds, "update": _now() - started, "grad_norm": norm}


def _backward_rows(model: Any, work: Workload, replies: Replies, micro_batch: int) -> None:
    rewards = [work.reward(episode) for episode in work.episodes]
    group = rewards[: work.group_size]  # All groups have the same rewards.
    advantages = (torch.tensor(rewards) - statistics.mean(group)) / statistics.stdev(group)
    tokens = len(rewards) * work.turns * work.reply_tokens
    for turn in range(work.turns):
        rows = [work.prompt(e, replies[e][:turn]) + replies[e][turn] for e in work.episodes]
        for ids, advantage in zip(
            torch.tensor(rows, device=_DEVICE).split(micro_batch),
            advantages.to(_DEVICE).split(micro_batch),
            strict=True,
        ):
            logits = model(ids[:, :-1], logits_to_keep=work.reply_tokens, use_cache=False).logits
            logprobs = logits.log_softmax(-1).gather(-1, ids[:, -work.reply_tokens :, None])
            ratios = (logprobs - logprobs.detach()).exp()
            (-(ratios * advantage[:, None, None]).sum() / tokens).backward()


def _roll_out(model: Any, work: Workload, replies: Replies, kind: str) -> float:
    """Seconds taken. `kind` is plain, cached (keeps the KV cache between turns) or skip."""
    started = _now()
    cache = transformers.DynamicCache(config=model.config) if kind == "cached" else None
    for turn in range(0 if kind == "skip" else work.turns):
        prompts = [work.prompt(episode, replies[episode][:turn]) for episode in work.episodes]
        ids = torch.tensor(prompts, device=_DEVICE)
        wanted = torch.tensor([episode[turn] for episode in replies], device=_DEVICE)
        output = model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            past_key_values=cache,
            logits_processor=[_Steering(wanted)],
            do_sample=True,
            top_k=0,
            max_new_tokens=work.reply_tokens,
            eos_token_id=[],
            pad_token_id=0,
            use_cache=True,
        )
        if not torch.equal(output[:, ids.shape[1] :], wanted):
            raise RuntimeError("generate did not produce the replies that it was steered to")
    return _now() - started


class _Steering:
    def __init__(self, wanted: Tensor) -> None:
        self._columns = iter(wanted.T)

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        return logits.scatter_(1, next(self._columns)[:, None], 1e4)


def _load(workload: Workload) -> Any:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        workload.model, dtype=torch.float32
    )
    return model.to(_DEVICE)


def _now() -> float:
    if _DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
