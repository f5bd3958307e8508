import asyncio

import pytest

from agent_trainer.sampler.interface import Completion, Request
from agent_trainer.sampler.local import LocalEngine
from agent_trainer.sampler.pool import SamplerPool
from agent_trainer.sampler.queue import QueuedSampler
from tests.helpers import small_config, wait
from tests.models import model_pair, stock_logprobs


def ask(sampler, seed=0, tokens=1):
    return asyncio.ensure_future(sampler.generate(Request((3, 4), tokens, 1.0, seed, ())))


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


class Held:
    """An engine that answers when the test says so."""

    def __init__(self):
        self.seeds, self.done = {}, {}

    async def __call__(self, requests, cancelled):
        self.seeds |= {ticket: request.seed for ticket, request in requests.items()}
        done, self.done = self.done, {}
        return done

    async def answer(self):
        await settle()
        seeds = sorted(self.seeds.values())
        self.done = dict.fromkeys(self.seeds, Completion((1,), (0.0,), (0,), "stop"))
        self.seeds = {}
        await settle()
        return seeds


def test_an_episode_starts_on_the_least_busy_engine_and_stays_until_the_weights_change():
    async def main():
        first, second = Held(), Held()
        pool = SamplerPool([QueuedSampler(first), QueuedSampler(second)], 8, by_seed=False)
        routes = [pool.route(0) for _ in range(4)]
        asked = [ask(route, n) for n, route in enumerate(routes[:3])]
        assert await second.answer() == [1]
        asked += [ask(routes[3], 3), ask(routes[0], 4)]
        assert (await first.answer(), await second.answer()) == ([0, 2, 4], [3])
        pool.version += 1
        asked += [ask(routes[0], 5), ask(routes[2], 6)]
        assert (await first.answer(), await second.answer()) == ([5], [6])
        await asyncio.gather(*asked)

    wait(main())


@pytest.mark.parametrize(("share", "expected"), [(1, (0, 4)), (0.25, (3, 1)), (None, (7, 7))])
def test_evaluation_pauses_training_or_takes_a_share_or_runs_alongside(share, expected):
    async def main():
        engine = Held()
        pool = SamplerPool([QueuedSampler(engine)], 4, by_seed=False)
        with pool.evaluating(share):
            asked = [ask(pool.route(0, bool(kind)), kind) for kind in (0, 1) for _ in range(7)]
            await settle()
            for task in (asked.pop(6), asked.pop()):
                task.cancel()
            seeds = await engine.answer()
        assert (seeds.count(0), seeds.count(1)) == expected
        assert len(seeds + await engine.answer()) == (12 if share else 14)
        await asyncio.gather(*asked)

    wait(main())


def real_engine():
    stock, ours = model_pair("llama")
    engine = LocalEngine(ours, small_config().sampler, "float32", trees=True)

    async def advance(requests, cancelled):
        engine.cancel(cancelled)
        return engine.advance(requests)

    return stock, engine, QueuedSampler(advance)


@pytest.mark.parametrize(("drain", "versions"), [(True, {0}), (False, {0, 1})])
def test_a_reply_ends_under_the_old_weights_or_goes_on_under_the_new(drain, versions):
    async def main():
        _, engine, sampler = real_engine()
        long = ask(sampler, tokens=200)
        await ask(sampler)
        async with sampler.paused(drain):
            later = ask(sampler)
            await settle()
            engine.publish(1, None)
        return await long, await later

    long, later = wait(main())
    assert (set(long.versions), len(long.ids), later.versions) == (versions, 200, (1,))


def test_a_cancelled_reply_leaves_the_engine_and_spoils_no_other():
    async def main():
        stock, engine, sampler = real_engine()
        unwanted, wanted = ask(sampler, 1, 900), ask(sampler, 2, 100)
        await ask(sampler)
        unwanted.cancel()
        reply = await wanted
        assert not engine._engine._rows and not sampler.load
        expected = stock_logprobs(stock, (3, 4), reply.ids).tolist()
        assert reply.logprobs == pytest.approx(expected, abs=1e-4)

    wait(main())
