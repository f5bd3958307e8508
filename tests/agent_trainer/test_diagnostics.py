"""RAGEN-2's diagnostics, against slow references."""

import math
import random
import statistics

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from agent_trainer import Turn, open_run
from agent_trainer.algo.collapse import template_collapse
from agent_trainer.algo.information import information_metrics
from agent_trainer.chat.template import Chat
from agent_trainer.model.loading import load_tokenizer
from agent_trainer.training import diagnostics
from agent_trainer.training.diagnostics import pair_of
from tests.helpers import train, weights
from tests.scripted import byte_tokenizer

TEMPERATURE = 0.7


def slow_information(table, lengths):
    """With one column for each row, so that a prompt which was drawn twice stands twice."""

    def marginal(row):
        return math.log(statistics.fmean(map(math.exp, row)))

    means = [[value / length for value in row] for row, length in zip(table, lengths, strict=True)]
    mutual = statistics.fmean(row[n] - marginal(row) for n, row in enumerate(means))
    return {
        "mutual": mutual,
        "mutual_summed": statistics.fmean(row[n] - marginal(row) for n, row in enumerate(table)),
        "conditional_entropy": -statistics.fmean(row[n] for n, row in enumerate(means)),
        "z_score": mutual / (statistics.pstdev(map(marginal, means)) + 0.001),
        "retrieval_accuracy": statistics.fmean(row[n] == max(row) for n, row in enumerate(means)),
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_measures_match_a_slow_reference(seed):
    rng = np.random.default_rng(seed)
    table, lengths = -20 * rng.random((12, 5)), rng.integers(1, 9, 12).tolist()
    own = [*range(5), *rng.integers(0, 5, 7)]
    found, wanted = (
        information_metrics(table, lengths, own),
        slow_information(table[:, own], lengths),
    )
    assert {name: found[name] for name in wanted} == pytest.approx(wanted)


@pytest.mark.parametrize(("copying", "share"), [(0.0, 0), (0.999, 1)])
def test_it_reads_0_for_a_policy_that_ignores_its_prompt_and_log_n_for_one_that_copies(
    copying, share
):
    rng, count = random.Random(0), 64
    prompts = [[rng.randrange(10) for _ in range(8)] for _ in range(count)]
    replies = [[d if rng.random() < copying else rng.randrange(10) for d in p] for p in prompts]

    def logprob(reply, prompt):
        pairs = zip(reply, prompt, strict=True)
        return sum(
            math.log(copying * (said == given) + (1 - copying) / 10) for said, given in pairs
        )

    table = np.array([[logprob(reply, prompt) for prompt in prompts] for reply in replies])
    found = information_metrics(table, [8] * count, range(count))
    assert found["mutual_summed"] == pytest.approx(share * math.log(count), abs=0.01)
    assert found["mutual_limit"] == pytest.approx(math.log(count))
    assert found["retrieval_chance"] == pytest.approx(1 / count)
    assert found["retrieval_accuracy"] == pytest.approx(share or 1 / count)


@pytest.mark.parametrize(
    ("reply", "opening", "reasoning"),
    [
        ("<think>hello</think><answer>a</answer>", "<think>", "hello"),
        ("it was open</think>a", "", "it was open"),
        ("<think>cut o", "<think>", "cut o"),
        ("no reasoning", "", "no reasoning"),
        ("<think></think>a", "", "<think></think>a"),
    ],
)
def test_the_reasoning_is_found_among_the_tokens(reply, opening, reasoning):
    chat = Chat(byte_tokenizer())
    pair = pair_of(Turn("", reply, chat.text("Q").ids, chat.text(reply).ids), chat)
    assert list(map(chat.decode, pair)) == [f"Q{opening}", reasoning]


def plain_logprobs(model, prompt, reply):
    logits = model(torch.tensor([[*prompt, *reply]])).logits[0, len(prompt) - 1 : -1]
    every = (logits / TEMPERATURE).log_softmax(-1)
    return every[range(len(reply)), list(reply)], -(every.exp() * every).sum(-1)


def test_a_run_with_a_history_window_measures_what_plain_transformers_does(
    tmp_path, warm_model, monkeypatch
):
    drawn, pairs_of = [], diagnostics._pairs
    monkeypatch.setattr(diagnostics, "_pairs", lambda *a: drawn.extend(pairs_of(*a)) or drawn)
    settings = ["diagnostics.information_every=5", "diagnostics.information_pairs=10"]
    first, second = open_run(train(tmp_path, f"model.path={warm_model}", *settings)).metrics[-2:]
    model, chat = AutoModelForCausalLM.from_pretrained(warm_model), Chat(load_tokenizer(warm_model))
    with torch.no_grad():
        table = [
            [float(plain_logprobs(model, other.prompt, pair.reasoning)[0].sum()) for other in drawn]
            for pair in drawn
        ]
    wanted = slow_information(table, [len(pair.reasoning) for pair in drawn])
    assert {n: first[f"information/sokoban/{n}"] for n in wanted} == pytest.approx(wanted, abs=1e-3)
    assert len(drawn) == 10 and any("Step: 1" in chat.decode(pair.prompt) for pair in drawn)
    assert not any(name.startswith("information/") for name in second)


def test_gradient_norms_match_autograd_and_change_no_weight(tmp_path, warm_model):
    settings = [f"model.path={warm_model}", "algo.kl_coef=0.5", "algo.entropy_coef=0.1"]
    settings += ["rollout.groups_per_step=4", "log.token_ids=true", "run.save_every=1"]
    asked = ["diagnostics.gradients_every=1", "diagnostics.gradient_buckets=2"]
    run = open_run(train(tmp_path / "with", *settings, *asked, "diagnostics.information_every=1"))
    assert weights(run.path, 2) == weights(train(tmp_path / "without", *settings), 2)

    model = AutoModelForCausalLM.from_pretrained(run.path / "checkpoints" / "step_1" / "model")
    reference, groups = AutoModelForCausalLM.from_pretrained(warm_model), {}
    for row in run.turns(2):
        groups.setdefault(row["group_id"], []).append(row)

    def variance(rows):
        return statistics.variance(row["score"] for row in rows if row["turn"] == 0)

    ranked = sorted(groups.values(), key=variance)
    for number, own in enumerate((ranked[:2], ranked[2:])):
        rows, terms = [*own[0], *own[1]], {"task": 0, "kl": 0, "entropy": 0}
        for row in rows:
            now, entropy = plain_logprobs(model, row["input_ids"], row["output_ids"])
            gap = plain_logprobs(reference, row["input_ids"], row["output_ids"])[0].detach() - now
            terms["task"] += -row["advantage"] * now.sum()
            terms["kl"] += 0.5 * (gap.exp() - gap - 1).sum()
            terms["entropy"] += -0.1 * entropy.sum()
        tokens, found = sum(len(row["output_ids"]) for row in rows), run.metrics[-1]
        for name, term in terms.items():
            parts = torch.autograd.grad(term / tokens, list(model.parameters()), retain_graph=True)
            norm = math.hypot(*(float(part.norm()) for part in parts))
            assert found[f"gradients/{number}/{name}_norm"] == pytest.approx(norm, rel=2e-3)
        wanted = statistics.fmean(map(variance, own))
        assert found[f"gradients/{number}/reward_variance"] == pytest.approx(wanted)


@pytest.mark.parametrize(("how", "scale"), [("share", 1 / 4), ("sqrt", 1 / 2)])
def test_advantages_are_scaled_by_the_share_that_is_kept(tmp_path, warm_model, how, scale):
    settings = [f"model.path={warm_model}", "rollout.groups_per_step=4", "run.steps=1"]
    settings += ["filter.strategy=top_count", "filter.value=1", f"filter.scale_advantages={how}"]
    firsts = [
        r for r in open_run(train(tmp_path, *settings)).turns(1) if r["kept"] and not r["turn"]
    ]
    assert statistics.stdev(row["advantage"] for row in firsts) == pytest.approx(scale)


def test_template_collapse_is_a_lasting_fall_of_the_mutual_information():
    def signs(*values):
        return template_collapse([{"information/maze/mutual_summed": value} for value in values])

    assert "in maze is turning into a template" in signs(2.0, 1.5, 0.3, 0.2)[0]
    assert not any(signs(*v) for v in ([2.0], [2.0, 1.9, 0.1], [2.0, 0.6, 0.6], [0.1, 0.0, 0.0]))


def test_it_joins_the_collapse_warnings_across_a_restart(tmp_path, warm_model, monkeypatch, capsys):
    values = iter([2.0, 0.1, 0.1])
    monkeypatch.setattr(
        diagnostics, "information_metrics", lambda *_: {"mutual_summed": next(values)}
    )
    settings = [f"model.path={warm_model}", "diagnostics.information_every=1"]
    train(tmp_path, *settings)
    assert "template" not in capsys.readouterr().err
    train(tmp_path, *settings, "run.steps=3")
    assert "step 3: training may be collapsing: the reasoning" in capsys.readouterr().err
