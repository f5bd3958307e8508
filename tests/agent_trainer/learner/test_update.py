import copy
import math
import random
from collections import Counter
from dataclasses import replace

import pytest
import torch

from agent_trainer.learner import shards
from agent_trainer.learner.optimizer import Optimizer
from agent_trainer.trajectory import Sample
from tests.models import (
    conversations,
    flat_gradient,
    flat_weights,
    learner_for,
    model_pair,
    relative_error,
    stock_distributions,
    stock_logprobs,
    stock_model,
)

SAMPLES = conversations(random.Random(3), history=1, episodes=4)


@pytest.fixture
def gradients(monkeypatch):
    """Makes the optimizer plain SGD, and collects the gradient of each of its steps."""
    seen = []

    def step(self, lr):
        parameters = torch.nn.ParameterList(self._parameters.values())
        seen.append(flat_gradient(parameters))
        moved = flat_weights(parameters) - lr * seen[-1]
        torch.nn.utils.vector_to_parameters(moved, parameters.parameters())
        return float(seen[-1].norm())

    monkeypatch.setattr(Optimizer, "step", step)
    return seen


def update(samples, *overrides, **options):
    return learner_for(model_pair("llama")[1], *overrides, **options).update(samples, 1)


def as_sampled(samples, temperature=1.0, error=0.0):
    model = stock_model("llama")
    logprobs = [
        stock_logprobs(model, s.prompt_ids, s.reply_ids, temperature) + error for s in samples
    ]
    return [
        replace(s, sampler_logprobs=tuple(p.tolist()))
        for s, p in zip(samples, logprobs, strict=True)
    ]


def slow_loss(model, old, reference, samples, aggregation):
    """The whole objective from its definition, at temperature 0.7."""
    sums, counts = Counter(), Counter()
    for s in samples:
        logs = stock_distributions(model, s.prompt_ids, s.reply_ids, 0.7)
        new, advantages = logs[range(len(logs)), list(s.reply_ids)], torch.tensor(s.advantages)
        ratio = (new - stock_logprobs(old, s.prompt_ids, s.reply_ids, 0.7).detach()).exp()
        policy = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.28) * advantages)
        gap = stock_logprobs(reference, s.prompt_ids, s.reply_ids, 0.7).detach() - new
        entropy = -(logs.exp() * logs).sum(-1)
        sums[s.episode_id] += (policy + 0.1 * (gap.exp() - gap - 1) - 0.05 * entropy).sum()
        counts[s.episode_id] += len(s.reply_ids)
    if aggregation == "sequence_mean":
        return sum(sums[name] / counts[name] for name in counts) / len(counts)
    return sum(sums.values()) / (
        counts.total() if aggregation == "token_mean" else 10 * len(counts)
    )


@pytest.mark.parametrize("aggregation", ["token_mean", "sequence_mean", "constant"])
@pytest.mark.parametrize(
    "split",
    ["learner.micro_batch_tokens=1", "learner.micro_batch_tokens=90", "learner.packing=rows"],
)
def test_every_step_has_the_gradient_of_the_definition_for_any_split(
    tmp_path, gradients, aggregation, split
):
    reference = stock_model("llama", initializer_range=0.18)
    reference.save_pretrained(tmp_path)
    settings = [
        "algo.kl_coef=0.1",
        "algo.entropy_coef=0.05",
        "algo.minibatch_episodes=2",
        "algo.epochs=2",
    ]
    settings += [f"algo.aggregation={aggregation}", split, "optim.lr=0.02"]
    result = update(as_sampled(SAMPLES, 0.7), *settings, temperature=0.7, reference=tmp_path)

    model, old = stock_model("llama"), stock_model("llama")
    assert len(gradients) == 4
    for actual, episodes in zip(gradients, ["01", "23"] * 2, strict=True):
        part = [sample for sample in SAMPLES if sample.episode_id in episodes]
        slow_loss(model, old, reference, part, aggregation).backward()
        expected = flat_gradient(model)
        assert relative_error(actual, expected) < 2e-4
        torch.nn.utils.vector_to_parameters(
            flat_weights(model) - 0.02 * expected, model.parameters()
        )
    assert result.metrics["train/clip_fraction"] > 0
    assert result.metrics["train/kl_max"] > result.metrics["train/kl"] > 0
    assert result.kl.keys() == {sample.key for sample in SAMPLES}


@pytest.mark.parametrize(("budget", "expected"), [(1, [1 / 6, 1 / 18]), (999, [1 / 12, 1 / 12])])
def test_only_the_micro_scope_depends_on_the_split(gradients, budget, expected):
    samples = [
        Sample(str(n), 0, (n + 1,), (5,) * length, None, (advantage,) * length)
        for n, (length, advantage) in enumerate([(2, 1.0), (6, 0.5), (4, 0.0)])
    ]
    update(samples, "algo.aggregation=micro_token_mean", f"learner.micro_batch_tokens={budget}")
    model = stock_model("llama")
    for s, weight in zip(samples, expected, strict=False):
        (
            -weight * s.advantages[0] * stock_logprobs(model, s.prompt_ids, s.reply_ids).sum()
        ).backward()
    assert relative_error(gradients[0], flat_gradient(model)) < 1e-4


def test_a_masked_row_changes_nothing(gradients):
    for extra in ([], [Sample("masked", 0, (1, 2, 3), ())]):
        update(SAMPLES + extra, "algo.aggregation=sequence_mean")
    assert torch.equal(*gradients)


@pytest.mark.parametrize(
    "samples", [[], [Sample("a", 0, (1,), ())], [Sample("a", 0, (1,), (2,), None, (0.0,))]]
)
def test_with_nothing_to_learn_there_is_no_update(gradients, samples):
    assert update(samples).metrics["train/grad_norm"] is None
    assert not gradients


def test_rows_without_advantage_are_skipped_but_still_counted(gradients):
    idle = [
        replace(
            s,
            episode_id="idle" + s.episode_id,
            prompt_ids=(9, *s.prompt_ids),
            advantages=(0.0,) * len(s.reply_ids),
        )
        for s in SAMPLES
    ]
    alone, padded = update(SAMPLES).metrics, update(SAMPLES + idle).metrics
    assert padded["tokens/unique"] == alone["tokens/unique"] < alone["tokens/total"]
    assert relative_error(2 * gradients[1], gradients[0]) < 1e-5
    assert update(idle, "algo.entropy_coef=0.1").metrics["train/grad_norm"] > 0


@pytest.mark.parametrize(("error", "passes"), [(0.0, 2), (0.5, 3)])
def test_old_logprobs_need_a_pass_only_if_the_sampler_disagrees(gradients, error, passes):
    learner, calls = learner_for(model_pair("llama")[1], "algo.minibatch_episodes=2"), []
    learner.policy.register_forward_hook(lambda *_: calls.append(1))
    metrics = learner.update(as_sampled(SAMPLES, error=error), 1).metrics
    assert len(calls) == passes
    assert metrics["sampler/logprob_max_diff"] == pytest.approx(error, abs=1e-4)
    assert update(SAMPLES, "algo.minibatch_episodes=2").metrics["sampler/logprob_max_diff"] is None
    assert relative_error(gradients[1], gradients[3]) < 1e-4


def test_temperature_reaches_logprobs_and_not_values():
    metrics = update(as_sampled(SAMPLES, 0.5), temperature=0.5).metrics
    assert metrics["sampler/logprob_max_diff"] < 1e-4 and metrics["train/clip_fraction"] == 0
    values = []
    for temperature in (0.5, 1.0):
        learner = learner_for(model_pair("llama")[1], "algo=ppo", temperature=temperature)
        learner.update(SAMPLES, 1, train_policy=False)
        values.append(learner.values(SAMPLES)["0", 0].tolist())
    assert values[0] == values[1] and any(values[0])


def test_the_end_token_is_trained_though_it_is_also_the_pad_token():
    stock, ours = model_pair("llama")
    assert stock.config.pad_token_id == stock.config.eos_token_id == 0
    samples = [Sample("a", 0, (3,), (5, 0)), Sample("b", 0, (3, 4, 5, 6), (7,))]
    expected = -torch.cat(
        [stock_logprobs(stock, s.prompt_ids, s.reply_ids) for s in samples]
    ).mean()
    for packing in ("tree", "rows"):
        learner = learner_for(copy.deepcopy(ours), f"learner.packing={packing}")
        assert learner.imitate(samples, 1e-3)["loss"] == pytest.approx(expected.item(), rel=1e-5)


def test_a_nan_gradient_is_skipped_and_counted():
    model = model_pair("llama")[1]
    learner, before = learner_for(model), flat_weights(model)
    hook = model.lm_head.weight.register_hook(lambda gradient: gradient * math.nan)
    assert learner.update(SAMPLES, 1).metrics["train/nonfinite_updates"] == 1
    assert torch.equal(flat_weights(model), before)
    hook.remove()
    assert learner.update(SAMPLES, 2).metrics["train/nonfinite_updates"] == 0
    assert flat_weights(model).isfinite().all() and not torch.equal(flat_weights(model), before)


def test_the_critic_learns_its_targets_and_leaves_the_policy_alone(device):
    model = model_pair("llama", device)[1]
    learner, before = learner_for(model, "algo=ppo", "optim.critic_lr=0.01"), flat_weights(model)
    losses = [
        learner.update(SAMPLES, step, False).metrics["train/critic_loss"] for step in range(1, 40)
    ]
    assert losses[-1] < 0.3 * losses[0]
    assert torch.equal(flat_weights(model), before)


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_a_restored_learner_goes_on_exactly(tmp_path, monkeypatch, name):
    monkeypatch.setattr(shards, "FILE_BYTES", 20_000)
    first = learner_for(model_pair("gpt2")[1], "algo=ppo", f"optim.name={name}")
    first.update(SAMPLES, 1)
    first.save(tmp_path)
    assert len(list((tmp_path / "optimizer").iterdir())) > 3
    second = learner_for(copy.deepcopy(first.policy.model), "algo=ppo", f"optim.name={name}")
    second.restore(tmp_path)
    assert first.update(SAMPLES, 2) == second.update(SAMPLES, 2)
    assert torch.equal(flat_weights(first.policy), flat_weights(second.policy))
    assert torch.equal(flat_weights(first.critic), flat_weights(second.critic))
