"""On-policy distillation: its gradient against the reverse KL's, and whole runs."""

import functools
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import agent_trainer as at
from agent_trainer.errors import UserError
from agent_trainer.learner import learner as learner_module
from agent_trainer.learner.networks import PolicyNetwork
from agent_trainer.training.scoring import Algorithm, score_groups
from agent_trainer.trajectory import Episode, Group, Turn
from tests.helpers import ROWS, SMALL_BASE, jsonl, small_config, train, wait, weights
from tests.libraries import documented
from tests.models import (
    VOCABULARY,
    conversations,
    flat_gradient,
    learner_for,
    model_pair,
    relative_error,
    stock_distributions,
)
from tests.users_hooks import lottery

DISTILL = ("algo=distill", "algo.teacher.path=teacher")
TEMPERATURE = 0.8


@functools.cache
def models():
    """A stock student and teacher, and a learner with their copies on trees."""
    (student, ours), (teacher, theirs) = (
        model_pair("llama"),
        model_pair("llama", initializer_range=0.3),
    )
    learner = learner_for(ours, temperature=TEMPERATURE)
    learner._frozen["teacher"] = PolicyNetwork(theirs), True
    return student, teacher, learner


def scored(episodes, *overrides):
    async def call(_, samples, model):
        return models()[2].logprobs(samples, model)

    algorithm = Algorithm.of(small_config(*overrides).algo)
    group = Group("0", "task", tuple(episodes))
    return wait(score_groups([group], algorithm, SimpleNamespace(call=call), 0, 0))


def episode(name, prompt, reply, reward=0.0):
    turn = Turn("", "", prompt, reply, reward_breakdown={"env": reward})
    return Episode(str(name), "problem", (turn,), "terminated")


def test_the_reported_kl_counts_a_shared_turn_once():
    def group_of(branches):
        parent = episode("parent", (1, 2), (3, 4))
        turns = (*parent.turns, *episode("", (1, 2, 3, 4), (5,)).turns)
        forks = [
            Episode(str(n), "problem", turns, "terminated", parent_id="parent", shared_turns=1)
            for n in range(branches)
        ]
        return Group("0", "task", (parent, *forks))

    async def call(_, samples, model):
        gap = {(3, 4): -1.0, (5,): 0.0} if model == "teacher" else {(3, 4): 0.0, (5,): 0.0}
        return {s.key: [gap[tuple(s.reply_ids)]] * len(s.reply_ids) for s in samples}

    algorithm, logged = Algorithm.of(small_config(*DISTILL).algo), {}
    wait(score_groups([group_of(2)], algorithm, SimpleNamespace(call=call), 0, 0, logged=logged))
    assert logged["advantage/reverse_kl"] == 2 / 4


def test_the_expected_gradient_at_each_prefix_is_that_of_the_reverse_kl(monkeypatch):
    """Every next token is tried once, and weighed by the chance that the student draws it."""
    student, teacher, learner = models()
    monkeypatch.setattr(learner, "_step", lambda *_: None)
    for sample in conversations(random.Random(0), None, episodes=2)[:3]:
        prefix = sample.prompt_ids + sample.reply_ids[:-1]
        ours, theirs = (
            stock_distributions(m, prefix, (0,), TEMPERATURE)[0] for m in (student, teacher)
        )
        (ours.exp() * (ours - theirs.detach())).sum().backward()
        samples = scored([episode(n, prefix, (n,)) for n in range(VOCABULARY)], *DISTILL)
        chances = (ours.exp() * VOCABULARY).tolist()  # The learner takes the mean over tokens.
        learner.update(
            [replace(s, advantages=(s.advantages[0] * chances[s.reply_ids[0]],)) for s in samples],
            1,
        )
        assert relative_error(flat_gradient(learner.policy), flat_gradient(student)) < 1e-4


def test_the_teachers_term_is_added_to_grpos():
    episodes = [episode(n, (3, 4), (5, n), reward) for n, reward in enumerate([0, 1, 5])]
    both = scored(episodes, *DISTILL, "algo.teacher.weight=2", "algo.teacher.reward_weight=0.5")
    for mixed, alone, grpo in zip(both, scored(episodes, *DISTILL), scored(episodes), strict=True):
        expected = 2 * torch.tensor(alone.advantages) + 0.5 * torch.tensor(grpo.advantages)
        assert mixed.advantages == pytest.approx(expected.tolist(), abs=1e-5) and all(
            alone.advantages
        )


def test_a_model_learns_nothing_from_itself(tmp_path, warm_model):
    train(tmp_path, f"model.path={warm_model}", "algo=distill", f"algo.teacher.path={warm_model}")
    assert weights(tmp_path, 2) == (warm_model / "model.safetensors").read_bytes()
    rows = jsonl(tmp_path / "metrics.jsonl")[1:]
    assert [(row["advantage/reverse_kl"], row["train/grad_norm"]) for row in rows] == [
        (0, None)
    ] * 2


def test_a_new_tiny_student_takes_the_teachers_tokenizer_and_nears_it_over_whole_episodes(
    tmp_path, warm_model
):
    run_folder = warm_model.parents[2]
    settings = [
        a.replace("runs/TEACHER", str(run_folder))
        for a in documented("algo=distill", "judges-and-teachers.md")
    ]
    settings.append("rollout.episodes_per_group=1")
    train(tmp_path, *settings, "run.steps=12", "optim.lr=2e-2", "rollout.max_reply_tokens=6")
    first, *_, last = jsonl(tmp_path / "metrics.jsonl")[1:]
    assert last["advantage/reverse_kl"] < 0.9 * first["advantage/reverse_kl"]
    assert first["train/turns"] > 1 and first["tokens/unique"] < first["tokens/total"]


def test_another_tokenizer_and_a_teacher_without_a_use_are_refused(tmp_path, warm_model):
    other = at.train(
        *SMALL_BASE,
        "run.steps=0",
        f"run.dir={tmp_path / 'other'}",
        dataset=ROWS,
        rewards=[lambda completions, **_: [0] * len(completions)],
    )
    with pytest.raises(UserError, match="has another tokenizer than the policy"):
        train(
            tmp_path / "run",
            f"model.path={warm_model}",
            "algo=distill",
            f"algo.teacher.path={other.path}",
        )
    with pytest.raises(UserError, match=r"algo.teacher.path is not set"):
        small_config("algo=distill")
    with pytest.raises(UserError, match="algo=distill"):
        small_config("algo.teacher.path=x")


def test_a_teacher_stays_the_same_while_its_run_goes_on_and_keeps_its_adapter(
    tmp_path, monkeypatch
):
    loaded, load_policy = [], learner_module.load_policy

    def spy(path, *arguments):
        loaded.append(Path(path))
        if len(loaded) == 1:
            shutil.copytree(first, newer := first.with_name("step_9"))
            state = json.loads((first / "state.json").read_text())
            (newer / "state.json").write_text(json.dumps(state | {"step": 9}))
        return load_policy(path, *arguments)

    data = {"dataset": ROWS, "rewards": [lottery]}
    merged = ["model.lora.rank=2", "model.lora.adapter_only=false"]
    teacher = at.train(*SMALL_BASE, *merged, f"run.dir={tmp_path / 'teacher'}", **data)
    first = teacher.model_path.parent
    monkeypatch.setattr(learner_module, "load_policy", spy)
    distil = ["algo=distill", f"algo.teacher.path={teacher.path}", "model.dtype=bfloat16"]
    at.train(*SMALL_BASE, *distil, f"run.dir={tmp_path / 'student'}", **data)
    assert teacher.model_path.name == "model" and loaded == [first / "adapter"]
