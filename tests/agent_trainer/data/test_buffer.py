import asyncio
import itertools
import random
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_trainer.data.buffer import Feed, open_buffer
from agent_trainer.data.state import BufferState
from agent_trainer.data.supply import Rules
from agent_trainer.errors import UserError
from agent_trainer.trajectory import Group
from tests.helpers import episode, group, wait


async def settle():
    for _ in range(8):
        await asyncio.sleep(0)


class Manual:
    """A source whose groups end when the test says so."""

    def __init__(self, task="task", version=lambda: 0):
        self.task, self.version, self.running, self.starts = task, version, {}, Counter()

    async def group(self, index):
        assert index not in self.running
        self.starts[index] += 1
        version, future = self.version(), asyncio.get_running_loop().create_future()
        self.running[index] = future
        try:
            kind = await future
        finally:
            del self.running[index]
        made = group(f"{self.task}/{index}", [0.0], [float(kind != "flat")])
        turns = (replace(made.episodes[0].turns[0], versions=(version,) * 2),)
        first = replace(made.episodes[0], turns=turns)
        return Group(made.id, self.task, (first, made.episodes[1]))

    async def finish(self, *indices, kind="varied"):
        await settle()
        for index in indices:
            self.running[index].set_result(kind)
        await settle()


def indices(batch):
    return [int(own.id.split("/")[-1]) for own in batch.groups]


def batches(source, rules, oversampling=None):
    async def main():
        feeds, taken = {"task": Feed(source, oversampling=oversampling)}, []
        async with open_buffer(feeds, rules, BufferState(), 0) as buffer:
            for step in range(1, rules.last_step + 1):
                taken.append(await buffer.take())
                with buffer.changing_weights(step):
                    pass
        return taken

    return wait(main())


class Simulation:
    """A learner, sources that end in any order, and a driver that dies now and then."""

    def __init__(self, rng, folder):
        self.rng, self.folder, self.version, self.step = rng, folder, 0, 0
        staleness = rng.randrange(4)
        self.publish_every = rng.randint(1, staleness + 1)
        self.rules = Rules(
            rng.randint(1, 6),
            14,
            staleness,
            rng.randrange(3),
            rng.choice([0, 0, 2]),
            rng.random() < 0.7,
        )
        self.weights = {"a": lambda step: 1.0, "b": lambda step: 0.07}
        self.weights["c"] = lambda step: max(0, 3 - step / 3)
        self.depths = {task: rng.choice([None, None, 1, 1.5, 5]) for task in self.weights}
        self.history = []
        BufferState().write(folder)
        self.saved = 0

    async def run(self):
        while self.step < self.rules.last_step:
            self.step = self.version = self.saved
            del self.history[self.saved :]
            self.sources = {task: Manual(task, lambda: self.version) for task in self.weights}
            feeds = {
                t: Feed(self.sources[t], self.weights[t], self.depths[t]) for t in self.weights
            }
            state = BufferState.read(self.folder)
            async with open_buffer(feeds, self.rules, state, self.step) as buffer:
                while self.step < self.rules.last_step and await self.train_one(buffer):
                    self.state = buffer.state

    async def train_one(self, buffer):
        taking = asyncio.ensure_future(buffer.take())
        await settle()
        while not taking.done():
            assert await self.finish_one(), "the learner waits, and nothing is running"
            if self.rng.random() < 0.01:
                taking.cancel()
                return False
        self.history.append(taking.result())
        self.step += 1
        for _ in range(self.rng.randrange(8)):
            await self.finish_one()
        if self.step % self.publish_every == 0:
            with buffer.changing_weights(self.step):
                await settle()
                self.version = self.step
        await settle()
        if self.rng.random() < 0.4:
            buffer.state.write(self.folder)
            self.saved = self.step
        return self.step == self.rules.last_step or self.rng.random() > 0.1

    async def finish_one(self):
        running = [(source, index) for source in self.sources.values() for index in source.running]
        if running:
            source, index = self.rng.choice([*running, *running[-2:] * 3])
            await source.finish(index, kind=self.rng.choice(["flat", "varied", "varied"]))
        return bool(running)


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_every_problem_is_accounted_for_quotas_hold_and_nothing_deadlocks(tmp_path_factory, seed):
    run = Simulation(random.Random(seed), tmp_path_factory.mktemp("checkpoint"))
    wait(run.run())
    rules, owed = run.rules, Counter()
    for step, batch in enumerate(run.history, 1):
        assert all(step - 1 - own.version <= rules.max_staleness for own in batch.groups)
        if rules.resample_rounds:
            assert len(batch.groups) / rules.groups_per_step >= 1
            continue
        assert len(batch.groups) == rules.groups_per_step
        total = sum(weight(step) for weight in run.weights.values())
        for task, weight in run.weights.items():
            served = sum(own.task == task for own in batch.groups)
            owed[task] += rules.groups_per_step * weight(step) / total - served
            assert abs(owed[task]) < 1.5 and (weight(step) or not served)
    for task, state in run.state.supplies.items():
        served = [int(g.id[2:]) for batch in run.history for g in batch.groups if g.task == task]
        left = [job.index for job in state.unfinished + state.finished + state.replaced]
        counts = sum((batch.counts[task] for batch in run.history), Counter())
        assert len({*served, *left}) == len(served) + len(left)
        assert len(served) + len(left) + counts["dropped"] == state.next_index
        most = max(run.depths[task] or 0, rules.max_staleness + 1) * rules.groups_per_step
        assert all(batch.counts[task]["held"] <= most for batch in run.history)
        if (run.depths[task] or 1) == 1 and not rules.resample_rounds:
            assert not counts["expired"]


def scripted(script, rules, oversampling=None):
    async def main():
        source = Manual()
        async with AsyncExitStack() as stack:
            feeds = {"task": Feed(source, oversampling=oversampling)}
            buffer = await stack.enter_async_context(open_buffer(feeds, rules, BufferState(), 0))

            async def step(*finishing):
                """The batch, which must be ready when the last of these ends, and no sooner."""
                taking = asyncio.ensure_future(buffer.take())
                for index in finishing:
                    assert not taking.done()
                    await source.finish(index)
                await settle()
                with buffer.changing_weights(next(versions)):
                    await settle()
                await settle()
                return taking.result()

            versions = itertools.count(1)
            await script(source, step)

    wait(main())


def test_a_slow_group_carries_over_until_the_learner_must_wait_for_it():
    async def script(source, step):
        assert indices(await step(1)) == [1]
        assert indices(await step(2)) == [2]
        batch = await step(3, 0)
        assert indices(batch) == [0] and batch.counts["task"] == Counter(aborted=1, held=1)
        assert indices(await step()) == [3] and max(source.starts.values()) == 1

    scripted(script, Rules(1, 9, max_staleness=2), oversampling=2)


def test_no_work_starts_that_could_not_be_trained_in_time_or_at_all():
    async def script(source, step):
        await step(0, 1)
        assert sorted(source.starts) == list(range(6))
        await step(2, 3)
        assert sorted(source.starts) == list(range(6))

    scripted(script, Rules(2, 3, max_staleness=1))


def test_surplus_groups_expire_are_played_again_and_are_then_dropped():
    async def script(source, step):
        assert (await step(1, 2)).counts["task"] == Counter(expired=1)
        batch = await step(4, 3)
        assert indices(batch) == [3, 4] and batch.counts["task"] == Counter(expired=1, dropped=1)
        await step(5, 6)
        assert source.starts[0] == 2

    scripted(script, Rules(2, 9, max_regenerations=1), oversampling=1.5)


@pytest.mark.parametrize("carry", [True, False])
def test_unfinished_groups_go_on_or_start_again(carry):
    async def script(source, step):
        await step(1)
        await settle()
        assert source.starts == {0: 1 if carry else 2, 1: 1, 2: 1}

    scripted(script, Rules(1, 9, max_staleness=1, carry_episodes=carry))


class EveryThirdHasSpread:
    async def group(self, index):
        return group(str(index), [0.0], [float(index % 3 == 0)])


@pytest.mark.parametrize("lockstep", [True, False])
@pytest.mark.parametrize(("rounds", "played"), [(0, 3), (1, 5), (3, 7), (99, 7)])
def test_groups_with_no_spread_are_replaced_up_to_the_bound(rounds, played, lockstep):
    rules = Rules(3, 2, resample_rounds=rounds, lockstep=lockstep)
    first, second = batches(EveryThirdHasSpread(), rules)
    assert indices(first) == list(range(played)) and indices(second)[0] == played


class Failing:
    def __init__(self, failures_by_group):
        self.failures = failures_by_group

    async def group(self, index):
        errors = ["lost" if n < self.failures[index] else None for n in range(4)]
        return Group(str(index), "task", tuple(episode("e", [0], error=error) for error in errors))


@pytest.mark.parametrize("failures", [[1, 1, 1, 1, 4], [2, 2, 0, 3, 2, 2]])
def test_a_run_stops_only_when_episodes_keep_failing(failures):
    assert len(batches(Failing(failures), Rules(1, len(failures) - 1))) == len(failures) - 1
    with pytest.raises(UserError, match=r"keep failing.*lost"):
        batches(Failing(failures), Rules(1, len(failures)))


def test_a_producers_error_interrupts_the_learner():
    async def script(source, step):
        await step(0)
        source.running[1].set_exception(UserError("broken"))
        await asyncio.Event().wait()  # An update that would never end.

    with pytest.raises(UserError, match="broken"):
        scripted(script, Rules(1, 9, max_staleness=1))


def test_others_stand_in_for_a_stuck_task_which_gets_a_capped_debt_back(caplog):
    class Switched:
        def __init__(self, task):
            self.task, self.stuck = task, False

        async def group(self, index):
            if self.stuck:
                await asyncio.Event().wait()
            return replace(group(str(index), [0.0], [1.0]), task=self.task)

    async def main():
        slow, served = Switched("slow"), []
        feeds = {"slow": Feed(slow), "quick": Feed(Switched("quick"))}
        async with open_buffer(
            feeds, Rules(4, 9, timeout_seconds=0.01), BufferState(), 0
        ) as buffer:
            for step in range(1, 10):
                slow.stuck = step <= 5
                groups = (await buffer.take()).groups
                served.append((sum(own.task == "slow" for own in groups), len(groups)))
                with buffer.changing_weights(step):
                    pass
        return served

    assert wait(main()) == [(count, 4) for count in (0, 0, 0, 0, 0, 4, 4, 2, 2)]
    assert "for slow (rollout.task_timeout_seconds), and takes 2 of its groups" in caplog.text


def test_a_late_task_that_beats_its_stand_in_serves_after_all(caplog):
    async def main():
        slow, other = Manual("slow"), Manual("other")
        feeds, rules = {"slow": Feed(slow), "other": Feed(other)}, Rules(2, 1, timeout_seconds=0.01)
        async with open_buffer(feeds, rules, BufferState(), 0) as buffer:
            taking = asyncio.ensure_future(buffer.take())
            await other.finish(0)
            while 1 not in other.running:
                await asyncio.sleep(0.01)
            await slow.finish(0)
            return [own.id for own in taking.result().groups]

    assert wait(main()) == ["slow/0", "other/0"]


def test_a_resumed_run_plays_groups_with_failures_again():
    async def main(source, state, done):
        rules = Rules(1, 9, max_staleness=1)
        async with open_buffer({"task": Feed(source)}, rules, state, done) as buffer:
            return await buffer.take(), buffer.state

    _, state = wait(main(Failing([0, 4]), BufferState(), 0))
    assert state.supplies["task"].finished[0].failed
    batch, _ = wait(main(Failing([0] * 9), state, 1))
    assert indices(batch) == [1] and len(batch.groups[0].completed) == 4


@pytest.mark.parametrize("text", ["", "[]", '{"supplies": {"a": {"finished": [{}]}}}'])
def test_a_damaged_buffer_file_is_named(tmp_path, text):
    (tmp_path / "buffer.json").write_text(text)
    with pytest.raises(UserError, match="is damaged"):
        BufferState.read(tmp_path)
