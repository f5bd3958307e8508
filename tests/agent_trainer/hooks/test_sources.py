"""A user's own source of groups."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import agent_trainer as at
from tests.helpers import ROWS, SMALL_BASE, episode, jsonl, took_steps
from tests.users_hooks import Counting, lottery

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def train(*overrides, source):
    return at.train(*SMALL_BASE, *overrides, dataset=ROWS, rewards=lottery, source=source)


def test_a_source_makes_the_groups_reports_metrics_and_keeps_its_state(capsys):
    train("env.success_at=0.5", source=Counting)
    run = train("env.success_at=0.5", "run.steps=3", source=Counting)
    assert took_steps(run) == [1, 2, 3] and len(run.turns(3)) == 12
    assert [row["source/made"] for row in run.metrics[1:]] == [2, 4, 6]
    assert (
        run.metrics[0]["eval/lift_over_itself"] == 0
        and "lift over itself" in capsys.readouterr().out
    )


def test_a_collection_keeps_its_sources_state_too():
    train("mode=collect", source=Counting)
    assert train("mode=collect", "run.steps=3", source=Counting).metrics[-1]["source/made"] == 6


class Raising(at.Source):
    async def group(self, index):
        raise KeyError("lost")


class Listing(at.Source):
    async def group(self, index):
        return list((await super().group(index)).episodes)


class Repeating(at.Source):
    async def group(self, index):
        return replace(await super().group(0), id=str(index))


class Undefined(at.Source):
    def metrics(self):
        return {"rate": math.nan}


class Unsavable(at.Source):
    def state_dict(self):
        return {"seen": {1, 2}}


class Unrelated:
    def __init__(self, task):
        pass


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (Raising, "raised KeyError"),
        (Listing, "must return a Group"),
        (Repeating, "a second episode 0-0"),
        (Undefined, "not finite"),
        (Unsavable, "what JSON cannot hold"),
        (Unrelated, "must be a subclass"),
    ],
)
def test_a_faulty_source_stops_the_run_with_its_name_file_and_line(source, cause):
    with pytest.raises(at.UserError, match=cause) as caught:
        train(source=source)
    assert source.__name__ in str(caught.value) and f"{__file__}, line " in str(caught.value)


class Levelling(at.Source):
    level = 0

    async def group(self, index):
        self.level += 1
        self.bank = {**self.bank, str(index): {"id": str(index)}}
        return await super().group(index)

    async def evaluate(self, name, problem, seed):
        return replace(await super().evaluate(name, problem, seed), metrics={"level": self.level})

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


def test_a_fork_is_first_evaluated_with_its_sources_state_and_a_rebound_bank_is_kept():
    parent = train("run.steps=1", source=Levelling)
    fork = train(f"run.fork_from={parent.path}", "run.dir=fork", source=Levelling)
    assert fork.metrics[0]["eval/level"] == parent.metrics[-1]["eval/level"] == 2
    assert [task["id"] for task in jsonl(fork.path / "bank.jsonl")] == list("0123")


def test_a_source_may_count_in_numpy():
    class Numerical(at.Source):
        async def group(self, index):
            task, seeds = (
                self.task,
                dict(zip((f"{index}a", f"{index}b"), np.arange(2), strict=True)),
            )
            assert at.derive_seed(np.int64(index)) == at.derive_seed(index)
            first, second = await task.play(problem := task.problems.training(index), seeds)
            branch = at.Branch(first, np.argmax([1, 0]))
            [third] = await task.play(problem, {f"{index}c": 2}, branch=branch)
            return at.Group(str(index), task.name, (first, second, third))

    assert len(train("run.steps=1", source=Numerical).turns(1)) == 6


def test_a_model_that_is_added_too_late_and_a_misspelt_limit_are_refused():
    class Late(at.Source):
        async def group(self, index):
            self.task.add_frozen_model("helper", at.FrozenModelSettings.named(Path("absent")))

    class Misspelt(at.Source):
        async def prepare(self):
            await self.task.open_variant("short", "dataset", max_turn=1)

    for source, message in ((Late, r"add it in Source\.prepare"), (Misspelt, "no limit max_turn")):
        with pytest.raises(at.UserError, match=message):
            train(source=source)


def test_a_pass_rate_is_of_judged_episodes():
    others = [episode("a", [0], error="broken"), episode("b", [0], unjudged=True)]
    assert at.pass_rate([episode("won", [1], success=True), *others]) == 1
    with pytest.raises(ValueError, match="no pass rate"):
        at.pass_rate(others)
