import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from agent_trainer.algo.correction import correct, mismatch_metrics
from agent_trainer.config.schema import CorrectionConfig
from agent_trainer.learner.optimizer import Optimizer
from tests.helpers import small_config
from tests.models import (
    conversations,
    flat_gradient,
    learner_for,
    model_pair,
    relative_error,
    stock_logprobs,
    stock_model,
)

RATIOS = np.log([4, 1, 0.75])


def config(level, mode="truncate", veto=None):
    return CorrectionConfig(level=level, mode=mode, bounds=(0.8, 2), veto=veto)


@pytest.mark.parametrize(
    ("level", "weights", "inside"),
    [
        ("none", [1, 1, 1], [1, 1, 1]),
        ("token", [2, 1, 0.8], [0, 1, 0]),
        ("sequence", [2, 2, 2], [0, 0, 0]),
        ("geometric", [3 ** (1 / 3)] * 3, [1, 1, 1]),
    ],
)
def test_worked_weights(level, weights, inside):
    truncated, masked = correct(RATIOS, config(level)), correct(RATIOS, config(level, "mask"))
    assert truncated.weights == pytest.approx(weights) and truncated.kept.all()
    assert masked.kept.tolist() == inside


def test_one_token_vetoes_its_reply_and_huge_gaps_stay_finite():
    assert not correct(RATIOS, config("geometric", veto=(0.5, 3))).kept.any()
    assert correct(RATIOS, config("geometric", veto=(0.5, 5))).kept.all()
    with np.errstate(all="raise"):
        assert correct(np.full(9, 1e3), config("sequence")).weights.tolist() == [2] * 9


def test_worked_metrics():
    masking = config("token", "mask", (0.5, 5))
    metrics = mismatch_metrics([correct(np.log(r), masking) for r in ([4, 1, 2], [0.25])])
    expected = [-math.log(2) / 4, (3.25 - math.log(2)) / 4, math.log(4), 0.5, 0.5, 0.9]
    assert list(metrics.values()) == pytest.approx(expected)


def test_it_is_on_by_default_only_when_data_can_be_stale():
    levels = [small_config(f"rollout.max_staleness={n}").applied_correction.level for n in (0, 1)]
    assert levels == ["none", "token"]


def stale_samples():
    """Sampled by other weights than the learner's."""
    behind = stock_model("llama", initializer_range=0.17)
    return [
        replace(
            s,
            sampler_logprobs=tuple(stock_logprobs(behind, s.prompt_ids, s.reply_ids).tolist()),
            stale_tokens=len(s.reply_ids),
        )
        for s in conversations(random.Random(3), history=1, episodes=6)
    ]


@pytest.fixture
def gradients(monkeypatch):
    """Of each optimizer step, which leaves the weights as they are."""
    seen = []

    def step(self, lr):
        seen.append(flat_gradient(torch.nn.ParameterList(self._parameters.values())))
        return 1.0

    monkeypatch.setattr(Optimizer, "step", step)
    return seen


def slow_loss(model, reference, samples, level, mode, veto):
    total, count = 0, 0
    for s in samples:
        new = stock_logprobs(model, s.prompt_ids, s.reply_ids)
        d = new.detach() - torch.tensor(s.sampler_logprobs)
        w = {"token": d, "sequence": d.sum(), "geometric": d.mean()}[level].exp().expand_as(d)
        keep = (w >= 0.8) & (w <= 1.2) if mode == "mask" else torch.ones_like(d, dtype=bool)
        keep = keep & (not veto or bool(d.exp().min() >= 0.7))
        gap = stock_logprobs(reference, s.prompt_ids, s.reply_ids).detach() - new
        losses = -w.clamp(0.8, 1.2) * torch.tensor(s.advantages) * new + 0.5 * (gap.exp() - gap - 1)
        total, count = total + losses[keep].sum(), count + keep.sum()
    return total / count


@pytest.mark.parametrize("level", ["token", "sequence", "geometric"])
@pytest.mark.parametrize(("mode", "veto"), [("truncate", 0), ("mask", 0), ("truncate", 1)])
def test_the_gradient_is_that_of_the_definition(tmp_path, gradients, level, mode, veto):
    samples, reference = stale_samples(), stock_model("llama", initializer_range=0.25)
    reference.save_pretrained(tmp_path)
    settings = f"level={level} mode={mode} bounds=[0.8,1.2]" + " veto=[0.7,99]" * veto
    overrides = [f"correction.{key}" for key in settings.split()]
    overrides += ["algo.kl_coef=0.5", "algo.minibatch_episodes=3", "learner.micro_batch_tokens=90"]
    metrics = (
        learner_for(model_pair("llama")[1], *overrides, reference=tmp_path)
        .update(samples, 1)
        .metrics
    )

    model = stock_model("llama")
    for actual, episodes in zip(gradients, ["012", "345"], strict=True):
        part = [sample for sample in samples if sample.episode_id in episodes]
        slow_loss(model, reference, part, level, mode, veto).backward()
        assert relative_error(actual, flat_gradient(model)) < 2e-4
    assert (0 < metrics["mismatch/masked_share"] < 1) == (mode == "mask")
    assert (0 < metrics["mismatch/vetoed_share"] < 1) == veto
    assert metrics["sampler/logprob_max_diff"] is None and metrics["mismatch/max_gap"] > 0.1


@pytest.mark.parametrize(
    "aggregation", ["token_mean", "sequence_mean", "constant", "micro_token_mean"]
)
def test_a_vetoed_episode_changes_nothing_and_alone_gives_no_update(gradients, aggregation):
    samples = stale_samples()
    wild = replace(
        samples[0], episode_id="wild", sampler_logprobs=(-99.0,) * len(samples[0].reply_ids)
    )
    overrides = ["correction.veto=[0,1000]", f"algo.aggregation={aggregation}"]
    for batch in (samples, [*samples, wild], [wild]):
        learner_for(model_pair("llama")[1], *overrides).update(batch, 1)
    assert len(gradients) == 2 and relative_error(*gradients) < 1e-5
