"""Two FSDP2 learners in real Ray actors, against one learner in this process."""

import asyncio
import random
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from agent_trainer.algo import advantages, losses
from agent_trainer.cluster.placement import place_workers
from agent_trainer.cluster.samplers import Samplers
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.errors import UserError
from agent_trainer.training.scoring import Algorithm, score_groups
from agent_trainer.trajectory import Episode, Group, Turn
from tests import probes
from tests.families import FAMILIES
from tests.helpers import HOOKS, small_config, wait
from tests.models import conversations, relative_error, stock_model

pytestmark = pytest.mark.slow

TWO = ["cluster=ray", "cluster.learners=2"]
# Episodes of one to six turns, so the learners' shares and their numbers of trees differ.
SAMPLES = conversations(random.Random(3), history=1, episodes=7, max_turns=6)
CASES = {
    "plain": [],
    "many micro-batches": ["learner.micro_batch_tokens=70", "algo.aggregation=sequence_mean"],
    "gspo": ["algo.surrogate=gspo", "algo.minibatch_episodes=1", "algo.epochs=2"],
    "micro scope": ["algo.aggregation=micro_token_mean", "learner.micro_batch_tokens=1"],
    "rows": ["learner.packing=rows", "learner.micro_batch_tokens=200"],
    "reference": ["algo.kl_coef=0.1", "algo.minibatch_episodes=2", "algo.epochs=2"],
    "critic": ["algo=ppo", "algo.entropy_coef=0.01", "learner.recompute_activations=true"],
    "lora": ["model.lora.rank=3", "algo.kl_coef=0.1", "learner.recompute_activations=true"],
    "lora and critic": ["model.lora.rank=1", "algo=ppo", "learner.micro_batch_tokens=150"],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    # An odd vocabulary does not divide between the learners.
    stock_model("llama", vocab_size=25, tie_word_embeddings=True).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    placed = place_workers(small_config(*TWO), tmp_path_factory.mktemp("meeting") / "file")
    with asyncio.Runner() as runner:
        workers = runner.run(placed.__aenter__())

        def call(*arguments):
            return runner.run(workers.call(*arguments))

        call.sync = lambda: runner.run(
            Samplers(small_config(*TWO), workers, None, None).start(0, (3, 1, 4), ())
        )
        yield call
        runner.run(placed.gen.aclose())  # As after an error: the actors are not asked to close.


@pytest.fixture
def one():
    worker = Worker("cpu")
    return lambda method, *args: method(worker, *args)


def start(call, model, *overrides):
    settings = ["algo.minibatch_episodes=null", "optim.lr=1e-3", "rollout.temperature=0.7"]
    call(Worker.load, WorkerSettings.of(small_config(*settings, *overrides)), str(model))


def three_steps(call, model, samples, *overrides):
    """One supervised step and two of RL: their gradients, what else they gave, and the weights."""
    start(call, model, *overrides)
    imitated, gradients = call(probes.recorded, Worker.imitate, samples, 1e-3)
    call(Worker.begin_rl, model)
    for step in (1, 2):
        result, more = call(probes.recorded, Worker.update, samples, step, True)
        gradients += more
    figures = {k: v for k, v in (imitated | result.metrics | result.kl).items() if v is not None}
    del figures["tokens/unique"]  # Each learner computes the system prompt.
    figures = {k: v for k, v in figures.items() if not str(k).startswith("time/")}
    if "algo=ppo" in overrides:
        figures |= {(k, "value"): v.sum() for k, v in call(Worker.values, samples).items()}
    return gradients, figures, call(probes.learner_weights)


def assert_same(actual, expected, tolerance=1e-4):
    for ours, theirs in zip(actual[0], expected[0], strict=True):
        assert relative_error(ours, theirs) < tolerance
    assert actual[1] == pytest.approx(expected[1], rel=10 * tolerance, abs=tolerance / 10)
    assert relative_error(actual[2], expected[2]) < tolerance


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("case", CASES)
def test_two_learners_give_the_gradient_of_one(one, two, model, case, optimizer):
    settings = [*CASES[case], f"optim.name={optimizer}"]
    expected = three_steps(one, model, SAMPLES, *settings)
    assert_same(three_steps(two, model, SAMPLES, *settings, *TWO), expected)
    first, second = two(probes.shard_sizes)
    assert 0.8 < second / first <= 1


def groups_of(samples):
    """Two groups of the samples' episodes, with rewards, states and privileged prompts."""
    rng, turns = random.Random(0), defaultdict(list)
    for sample in samples:
        info, rewards = {"state_key": rng.randrange(3)}, {"env": rng.random()}
        tokens = sample.prompt_ids, sample.reply_ids
        turn = Turn("", "", *tokens, info=info, reward_breakdown=rewards)
        turns[sample.episode_id].append(replace(turn, privileged_ids=(7, 8, *sample.prompt_ids)))
    episodes = [Episode(name, "p", tuple(own), "terminated") for name, own in turns.items()]
    return [Group(str(n), "task", tuple(episodes[n::2])) for n in range(2)]


def gradients_of(call, model, *overrides):
    """Of two steps with several updates each, so that ratios leave their clips and values move."""
    overrides = [
        "algo.minibatch_episodes=3",
        "algo.epochs=2",
        "algo.clip_high=0.02",
        "algo.clip_low=0.01",
        *overrides,
    ]
    start(call, model, *overrides)
    call(Worker.begin_rl, model)
    algorithm, gradients = Algorithm.of(small_config(*overrides).algo), []

    async def handle(*arguments):
        return await asyncio.to_thread(call, *arguments)

    for step in (1, 2):
        samples = wait(
            score_groups(groups_of(SAMPLES), algorithm, SimpleNamespace(call=handle), 0, 0)
        )
        gradients += call(probes.recorded, Worker.update, samples, step, True)[1]
    return torch.cat(gradients)


SECTIONS = {
    "gigpo": ["algo=gigpo", "algo.gigpo.gamma=0.5", "algo.gigpo.step_weight=2"],
    "gae": ["algo=ppo", "algo.critic.gamma=0.9", "algo.critic.lam=0.8"],
}


@pytest.mark.parametrize(
    ("key", "name"),
    [
        *(("advantage", n) for n in advantages.BUILT_IN),
        *(("surrogate", n) for n in losses.BUILT_IN),
    ],
)
def test_a_built_in_written_again_as_a_users_hook_gives_the_same_gradient(
    one, two, model, key, name
):
    shared = [*SECTIONS.get(name, ()), "optim.name=adamw"]
    privileged = ["rollout.source=any.py:Source"] if name == "opsd" else []
    expected = gradients_of(one, model, *shared, *privileged, f"algo.{key}={name}")
    hooked = [*shared, f"algo.{key}={HOOKS}:{name}"]
    assert relative_error(gradients_of(one, model, *hooked), expected) < 1e-3
    assert relative_error(gradients_of(two, model, *hooked, *TWO), expected) < 1e-3
    other = gradients_of(one, model, *shared, f"algo.{key}={HOOKS}:{OTHER[key](name)}")
    assert relative_error(other, expected) > 0.01  # The comparison can tell them apart.


OTHER = {
    "advantage": lambda name: "grpo" if name != "grpo" else "rloo",
    "surrogate": lambda name: "clipped" if name != "clipped" else "cispo",
}


def test_one_row_over_two_learners(one, two, model):
    settings = ["algo=ppo", "algo.kl_coef=0.1", "algo.epochs=2"]
    expected = three_steps(one, model, SAMPLES[:1], *settings)
    assert_same(three_steps(two, model, SAMPLES[:1], *settings, *TWO), expected)


def test_two_tokens_and_six_on_separate_learners_are_weighed_by_token(one, two, model):
    short = replace(SAMPLES[0], reply_ids=(1, 2), advantages=(1.0,) * 2)
    long = replace(SAMPLES[-1], reply_ids=(3,) * 6, advantages=(0.5,) * 6)
    expected = three_steps(one, model, [short, long])
    assert_same(three_steps(two, model, [short, long], *TWO), expected)


@pytest.mark.parametrize("case", ["reference", "lora and critic"])
def test_bfloat16_stays_near_one_learner_in_float32(one, two, model, case):
    expected = three_steps(one, model, SAMPLES, *CASES[case])[0]
    actual = three_steps(two, model, SAMPLES, *CASES[case], "model.dtype=bfloat16", *TWO)[0]
    assert all(1e-4 < error < 0.2 for error in map(relative_error, actual[:3], expected))


def test_the_comparison_notices_averaged_gradients(one, two, model):
    start(one, model)
    start(two, model, *TWO)
    two(probes.average_gradients)
    [[actual], [expected]] = (
        call(probes.recorded, Worker.update, SAMPLES, 1, True)[1] for call in (two, one)
    )
    assert relative_error(actual, expected) == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("case", ["critic", "lora and critic"])
def test_a_checkpoint_moves_between_one_learner_and_two(tmp_path, one, two, model, case):
    settings = [*CASES[case], "optim.name=adamw"]
    for (writer, its), (reader, theirs) in (((two, TWO), (one, [])), ((one, []), (two, TWO))):
        folder = tmp_path / str(len(its))
        start(writer, model, *settings, *its)
        writer(Worker.begin_rl, model)
        writer(Worker.update, SAMPLES, 1, True)
        writer(Worker.save_model, folder / "model")
        writer(Worker.save_learner, folder)
        if "lora" in case:
            writer(Worker.save_adapter, folder / "adapter", str(model))
        assert len(list(folder.glob("optimizer/*.safetensors"))) == (2 if its else 1)
        start(reader, model if "lora" in case else folder / "model", *settings, *theirs)
        reader(Worker.begin_rl, model)
        reader(Worker.restore_learner, folder)
        ends = []
        for call in (writer, reader):
            before = call(probes.learner_weights)
            call(Worker.update, SAMPLES[::2], 2, True)
            values = call(Worker.values, SAMPLES)
            ends.append((call(probes.learner_weights) - before, values[SAMPLES[0].key]))
        assert relative_error(ends[0][0], ends[1][0]) < 1e-3
        assert ends[0][1] == pytest.approx(ends[1][1], rel=1e-3)


@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.parametrize("part", ["optimizer", "critic"])
def test_a_lost_shard_is_reported(tmp_path, one, two, model, part, lost):
    for call, settings in ((two, TWO), (one, [])):
        start(call, model, "algo=ppo", *settings)
        call(Worker.begin_rl, model)
    two(Worker.update, SAMPLES, 1, True)
    two(Worker.save_learner, tmp_path)
    sorted((tmp_path / part).glob("*.safetensors"))[lost].unlink()
    with pytest.raises(UserError, match="is damaged"):
        one(Worker.restore_learner, tmp_path)


def test_a_sampler_that_disagrees_stops_the_run_at_the_first_sync(two, model):
    start(two, model, *TWO)
    two.sync()
    start(two, model, *TWO)
    two(Worker.publish, 0)
    two(probes.spoil_the_second_sampler)
    with pytest.raises(UserError, match="differ from the learner's"):
        two.sync()


@pytest.mark.parametrize("name", ["Qwen3.5-MoE", "Mixtral", "gpt-oss", "Gemma 4", "LFM2"])
@pytest.mark.parametrize("rank", [0, 2])
def test_each_learner_loads_its_own_share_of_any_family(tmp_path, one, two, name, rank):
    FAMILIES[name].build(vocab_size=25, vocab_size_per_layer_input=25).save_pretrained(tmp_path)
    held = two(probes.loaded_shares, tmp_path)
    assert 0.45 < min(held) / sum(held) <= 0.5
    settings = [f"model.lora.rank={rank}", "optim.name=adamw", "optim.lr=1e-5", "algo.kl_coef=0.1"]
    actual, expected = (
        three_steps(call, tmp_path, SAMPLES, *settings, *own)
        for call, own in ((two, TWO), (one, []))
    )
    for ours, theirs in zip(actual[0], expected[0], strict=True):
        assert relative_error(ours, theirs) < 1e-2
    assert relative_error(actual[2], expected[2]) < 1e-3
    assert ("moe/max_load" in actual[1]) == ("xperts" in FAMILIES[name].layers)
    two.sync()


def test_one_learners_error_is_reported_while_the_other_waits(two):
    """Last, since it leaves the first learner waiting."""
    with pytest.raises(UserError, match="ran out of memory"):
        two(probes.fail_on_the_second)
