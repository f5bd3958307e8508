"""Users' advantages and losses in whole runs. `cluster/test_learners.py` compares gradients."""

import functools
import math
import re
import statistics

import pytest
import torch
from transformers import AutoModelForCausalLM

import agent_trainer as at
from tests import users_hooks
from tests.helpers import HOOKS, ROWS, SMALL_BASE, took_steps
from tests.models import stock_logprobs
from tests.users_hooks import lottery

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def train(*overrides, **arguments):
    arguments = {"dataset": ROWS, "rewards": users_hooks.lottery, **arguments}
    return at.train(*SMALL_BASE, "run.eval_every=0", *overrides, **arguments)


@pytest.mark.parametrize("filtering", [[], ["filter.strategy=top_p"]])
def test_a_loss_with_no_advantage_in_it_trains_on_equal_rewards(filtering):
    own = ["run.steps=1", "log.token_ids=true", *filtering]
    run = train(*own, rewards=users_hooks.constant, loss=users_hooks.likelihood)
    model = AutoModelForCausalLM.from_pretrained(run.path / "reference")
    logprobs = [stock_logprobs(model, row["input_ids"], row["output_ids"]) for row in run.turns()]
    loss = -torch.cat(logprobs).mean()
    norm = torch.nn.utils.get_total_norm(torch.autograd.grad(loss, list(model.parameters())))
    assert {row["advantage"] for row in run.turns()} == {0}
    assert run.metrics[1]["train/grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
    assert run.metrics[1]["loss/surprise"] == pytest.approx(loss.item(), rel=1e-4)

    declared = at.loss(skips_zero_advantages=True)(users_hooks.likelihood)
    assert not took_steps(train(*own, rewards=users_hooks.constant, loss=declared))


@pytest.mark.parametrize("rank", [0, 2])
def test_a_loss_can_ask_for_the_reference_with_no_kl_term(rank):
    run = train(f"model.lora.rank={rank}", loss=users_hooks.towards_the_start)
    assert run.metrics[1]["loss/drift"] < 1e-5 < run.metrics[2]["loss/drift"]


def test_a_batch_advantage_scores_tokens_under_frozen_models():
    teacher = train("run.steps=3", "optim.lr=0.03", "run.name=teacher")

    @at.advantage(batch=True)
    async def distil(batch):
        theirs, first = await batch.logprobs(teacher.model_path), await batch.logprobs("reference")
        return [
            [[a - b for a, b in zip(*turns, strict=True)] for turns in zip(*episodes, strict=True)]
            for episodes in zip(theirs, first, strict=True)
        ]

    run = train("log.token_ids=true", advantage=distil)
    models = [
        AutoModelForCausalLM.from_pretrained(p)
        for p in (teacher.model_path, run.path / "reference")
    ]
    for row in run.turns(2):
        theirs, first = (stock_logprobs(m, row["input_ids"], row["output_ids"]) for m in models)
        assert row["advantage"] == pytest.approx((theirs - first).mean().item(), abs=1e-4)
    with pytest.raises(at.UserError, match="another tokenizer"):
        train(dataset=[{"prompt": f"Other {n}"} for n in range(9)], advantage=distil)


def raising(argument):
    return argument.nothing


@pytest.mark.parametrize(
    ("kind", "hook", "cause"),
    [
        ("loss", raising, "raised AttributeError"),
        ("loss", lambda inputs: inputs.logprobs.mean(), r"the shape \(\)"),
        ("loss", lambda inputs: 0.0, "not a tensor"),
        ("loss", lambda inputs: inputs.logprobs.log(), "not finite"),
        ("loss", lambda inputs: inputs.advantages, "no gradient"),
        ("loss", lambda inputs: inputs.reference_logprobs, "needs_reference=True"),
        ("advantage", raising, "raised AttributeError"),
        ("advantage", lambda group: 1.0, "must return a list"),
        ("advantage", lambda group: [1.0], r"1 value\(s\) for 3 episode"),
        ("advantage", lambda group: [[1, 2]] * 3, r"2 value\(s\) for 1 turn"),
        ("advantage", lambda group: [[[0] * 99]] * 3, r"99 value\(s\) for \d token"),
        ("advantage", lambda group: [math.nan] * 3, "not finite"),
    ],
)
def test_a_faulty_hook_stops_the_run_with_its_name_file_and_line(kind, hook, cause):
    with pytest.raises(at.UserError, match=cause) as caught:
        train(**{kind: hook})
    line = hook.__code__.co_firstlineno + (hook is raising)
    assert f"the {kind} {hook.__name__.strip('<>')}" in str(caught.value)
    assert f"{__file__}, line {line}" in str(caught.value)


@pytest.mark.slow
def test_every_kind_of_hook_works_at_once_on_two_learners_with_stale_data_and_on_resume():
    scale = 2.0  # These three live in this test alone, so they must travel by value.

    def loss(inputs):
        inputs.log_metric("scale", scale)
        return -scale * inputs.advantages * inputs.logprobs

    def advantage(group):
        return [
            e.score - statistics.median(o.score for o in group.episodes) for e in group.episodes
        ]

    async def play(problem, policy):
        await policy.chat(problem["prompt"])

    hooks = {"loss": loss, "advantage": advantage, "rollout": play, "source": f"{HOOKS}:Counting"}
    placed = ["cluster=ray", "cluster.learners=2", "rollout.max_staleness=1", "rollout.max_turns=1"]
    first = at.train(
        *(s for s in SMALL_BASE if s != "cluster=inline"),
        *placed,
        dataset=ROWS,
        rewards=users_hooks.lottery,
        **hooks,
    )
    second = train("run.eval_every=10", *placed[2:], "run.steps=4", **hooks)
    assert second == first and took_steps(second) == [1, 2, 3, 4]
    assert [row["loss/scale"] for row in second.metrics[1:]] == [2] * 4
    assert second.metrics[4]["source/made"] >= 8 and second.metrics[2]["staleness/max"] == 1


def test_an_unknown_name_lists_the_built_in_ones():
    with pytest.raises(at.UserError, match=re.escape("choose from grpo, dr_grpo")):
        train(advantage="gpro")


def test_a_decorated_hook_takes_keywords_through_partial(tmp_path):
    @at.advantage(batch=True)
    def fixed(batch, value=0.0):
        return [[value] * len(group.episodes) for group in batch.groups]

    @at.loss(skips_zero_advantages=True)
    def scaled(inputs, scale=0.0):
        return -scale * inputs.advantages * inputs.logprobs

    hooks = {
        "advantage": functools.partial(fixed, value=2.0),
        "loss": functools.partial(scaled, scale=1.0),
    }
    run = at.train(
        *SMALL_BASE, "run.steps=1", f"run.dir={tmp_path}", dataset=ROWS, rewards=lottery, **hooks
    )
    assert {row["advantage"] for row in run.turns()} == {2} and run.metrics[1][
        "train/grad_norm"
    ] > 0
