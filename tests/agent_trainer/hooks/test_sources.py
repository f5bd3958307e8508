"""A user's own source of groups."""

import math
from dataclasses import replace

import pytest

import agent_trainer as at
from tests.helpers import ROWS, SMALL_BASE, took_steps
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
