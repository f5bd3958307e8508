"""Whole runs in this process, on a real model."""

import statistics
from collections import defaultdict

import pytest
import torch
import transformers

from agent_trainer.cluster.worker import Worker
from agent_trainer.commands import run
from agent_trainer.errors import UserError
from agent_trainer.model.loading import load_tokenizer
from tests.helpers import (
    SMOLLM2,
    differing,
    jsonl,
    load_config,
    small_config,
    toy_config,
    train,
    weights,
)
from tests.models import stock_logprobs

FIXED_METRICS = {
    *("step", "train/success", "train/grad_norm", "eval/success", "eval/random_success"),
    *("sampler/logprob_max_diff", "staleness/max", "tokens/total", "tokens/unique"),
    *("time/rollout", "time/update", "time/step"),
}


def test_a_run_leaves_a_faithful_record(tmp_path, warm_model, capsys):
    filtered = ["filter.strategy=top_count", "filter.value=1", "algo.kl_coef=0.01"]
    train(
        tmp_path,
        f"model.path={warm_model}",
        *filtered,
        "run.eval_every=2",
        "run.save_every=1",
        "log.token_ids=true",
        "rollout.temperature=0.7",
    )
    start, first, last = jsonl(tmp_path / "metrics.jsonl")
    assert start["step"] == 0 and "eval/success" in start and "eval/success" not in first
    assert all(last[name] is not None for name in FIXED_METRICS)
    assert last["sampler/logprob_max_diff"] < 1e-3 and last["staleness/max"] == 0
    assert last["tokens/unique"] < last["tokens/total"] and last["train/kl"] > 0

    rows, episodes = jsonl(tmp_path / "traj" / "2.jsonl"), defaultdict(list)
    for row in rows:
        episodes[row["episode_id"]].append(row)
        assert row["reward"] == pytest.approx(sum(row["reward_breakdown"].values()))
        assert (row["advantage"] is not None) == (row["kl"] is not None) == row["kept"]
    assert len(episodes) == 12 and len({row["group_id"] for row in rows if row["kept"]}) == 1
    assert episodes.keys().isdisjoint(
        row["episode_id"] for row in jsonl(tmp_path / "traj" / "1.jsonl")
    )
    assert last["train/success"] == statistics.fmean(
        turns[0]["success"] for turns in episodes.values()
    )
    for turns in episodes.values():
        assert turns[0]["score"] == pytest.approx(sum(row["reward"] for row in turns))
    assert {r["problem_id"] for r in rows}.isdisjoint(
        r["problem_id"] for r in jsonl(tmp_path / "eval" / "2.jsonl")
    )

    # Stock transformers finds the same log-probs in the checkpoint that step 2 sampled from.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "checkpoints" / "step_1" / "model"
    )
    for row in (row for row in rows if row["parent_turn"] is None):
        expected = stock_logprobs(model, row["input_ids"], row["output_ids"], 0.7).tolist()
        assert row["logprobs"] == pytest.approx(expected, abs=1e-3) and row["weight_version"] == 1
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("chance", "final (step 2)", "Exact%"))


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["grpo", "ppo"])
def test_rl_learns_what_the_teacher_did_not_teach(tmp_path, algo, device):
    """The teacher answers at random, and only `a` pays."""
    settings = [
        "warm_start.steps=30",
        "env.length=2",
        "run.steps=8",
        "optim.lr=3e-3",
        "rollout.groups_per_step=12",
    ]
    settings += [
        f"algo={algo}",
        f"model.device={device}",
        "run.eval_every=8",
        "eval.episodes=64",
        "eval.temperature=1.0",
    ]
    run(toy_config("Taught", *settings, "warm_start.lr=1e-2", f"run.dir={tmp_path}"))
    first, *_, last = jsonl(tmp_path / "metrics.jsonl")
    assert first["eval/success"] < 0.7 and last["eval/success"] > 0.9


@pytest.mark.slow
def test_a_pretrained_model_with_tied_embeddings_trains(tmp_path, smollm2_tokenizer):
    settings = [
        "experiment=pomdp_smollm2",
        "cluster=inline",
        "model.device=cpu",
        "warm_start.steps=0",
        "run.steps=2",
    ]
    settings += [
        "env=sokoban_brief",
        "rollout.groups_per_step=1",
        "rollout.episodes_per_group=2",
        "rollout.max_turns=2",
    ]
    settings += [
        "rollout.max_reply_tokens=6",
        "run.eval_every=0",
        "run.save_every=0",
        "algo=ppo",
        "optim.lr=1e-4",
    ]
    run(load_config([*settings, f"run.dir={tmp_path}"]))
    for row in jsonl(tmp_path / "metrics.jsonl")[1:]:
        assert row["sampler/logprob_max_diff"] < 1e-3 and row["train/grad_norm"] > 0
    paths = (SMOLLM2, tmp_path / "checkpoints" / "step_2" / "model")
    before, after = (
        transformers.AutoModelForCausalLM.from_pretrained(p, dtype=torch.float32) for p in paths
    )
    assert after.lm_head.weight is after.get_input_embeddings().weight
    assert not torch.equal(before.lm_head.weight, after.lm_head.weight)


def test_a_model_that_trees_cannot_serve_trains_on_rows(tmp_path, warm_model, capsys):
    tokenizer = load_tokenizer(warm_model)
    config = transformers.BloomConfig(
        vocab_size=len(tokenizer), hidden_size=32, n_layer=2, n_head=2
    )
    for part in (tokenizer, transformers.BloomForCausalLM(config)):  # ALiBi knows no trees.
        part.save_pretrained(tmp_path / "model")
    train(
        tmp_path / "run",
        f"model.path={tmp_path / 'model'}",
        "algo=ppo",
        "rollout.max_reply_tokens=5",
    )
    assert jsonl(tmp_path / "run" / "metrics.jsonl")[-1]["sampler/logprob_max_diff"] < 1e-3
    assert "plain rows" in capsys.readouterr().err


def test_without_any_spread_the_update_is_skipped_and_the_user_told(tmp_path, capsys):
    run(toy_config("Bare", f"run.dir={tmp_path}", "run.eval_every=2", "rollout.max_reply_tokens=3"))
    last = jsonl(tmp_path / "metrics.jsonl")[-1]
    assert weights(tmp_path, 2) == (tmp_path / "reference" / "model.safetensors").read_bytes()
    assert [last[name] for name in ("train/grad_norm", "eval/success", "eval/random_success")] == [
        None
    ] * 3
    assert last["sampler/logprob_max_diff"] < 1e-3
    printed = capsys.readouterr()
    assert "no group has any reward variance" in printed.err and "unavailable" in printed.out


def test_nan_rewards_are_reported_and_never_reach_the_weights(tmp_path, capsys):
    settings = [
        "env.fault=reward",
        "env.one_in=7",
        "warm_start.episodes_per_step=12",
        "warm_start.steps=30",
        "warm_start.lr=1e-2",
        "rollout.groups_per_step=8",
    ]
    run(toy_config("Faulty", *settings, f"run.dir={tmp_path}"))
    steps = jsonl(tmp_path / "metrics.jsonl")[1:]
    assert sum(row["train/failed_episodes"] for row in steps) and all(
        row["train/grad_norm"] for row in steps
    )
    failed = [
        row for step in (1, 2) for row in jsonl(tmp_path / "traj" / f"{step}.jsonl") if row["error"]
    ]
    assert {(row["score"], row["kept"], row["advantage"]) for row in failed} == {
        (None, False, None)
    }
    assert "a reward is not finite" in capsys.readouterr().err


def test_a_warm_start_alone_is_saved(warm_model):
    assert transformers.AutoTokenizer.from_pretrained(warm_model).chat_template
    assert [path.name for path in warm_model.parents[1].iterdir()] == ["step_0"]


def test_a_teacher_that_cannot_fit_its_reply_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"raise rollout\.max_reply_tokens"):
        train(tmp_path, "warm_start.steps=1", "rollout.max_reply_tokens=4")


def test_seeds_differ_and_repeat(tmp_path, warm_model, device):
    settings = [f"model.path={warm_model}", f"model.device={device}"]
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        train(tmp_path / name, *settings, f"run.seed={seed}")
    assert not differing(tmp_path / "a", tmp_path / "b")
    assert weights(tmp_path / "a", 2) != weights(tmp_path / "c", 2)


def test_check_prints_the_prompts_that_training_uses_and_writes_nothing(tmp_path, capsys):
    run(small_config("mode=check", f"run.dir={tmp_path / 'run'}"))
    printed = capsys.readouterr().out
    assert (
        not list(tmp_path.iterdir())
        and "3 groups x 4 = 12 episodes" in printed
        and "prompt 2" in printed
    )
    train(tmp_path / "run", "run.steps=1")
    assert f"---\n{jsonl(tmp_path / 'run' / 'traj' / '1.jsonl')[0]['input']}\n" in printed


def test_a_teacher_whose_replies_would_be_malformed_is_an_error(tmp_path):
    for mode in ("check", "train"):
        with pytest.raises(UserError, match=r"teacher\(\) gave a reply with no valid action"):
            run(toy_config("Curt", "warm_start.steps=1", f"mode={mode}", f"run.dir={tmp_path}"))


def test_divergence_ends_in_a_message_and_readable_files(tmp_path, warm_model):
    settings = ["optim.lr=1e30", "algo.epochs=4", "algo.kl_coef=0.1", "run.steps=9"]
    with pytest.raises(UserError, match="diverged"):
        train(tmp_path, f"model.path={warm_model}", *settings)
    assert jsonl(tmp_path / "metrics.jsonl")[-1]["train/nonfinite_updates"]


@pytest.mark.gpu
def test_running_out_of_gpu_memory_names_the_keys_to_lower():
    with pytest.raises(UserError, match="micro_batch_tokens"):
        Worker("cuda").run(lambda _: torch.empty(2**42, device="cuda"), (), {})
