"""Training from Python, with each hook in its simplest form, and the same on the command line."""

import asyncio
import json
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import agent_trainer as at
from tests.black_box.support import assert_holds, jsonl, trainer
from tests.black_box_0_2 import mine
from tests.black_box_0_2.support import ROWS, TEST_ROWS, command, data, small

SETTINGS = "env.reward_weights=[2,0.5] algo.clip_low=0.125 rollout.groups_per_step=3"
HOOKS = {
    "dataset": ROWS,
    "eval_dataset": TEST_ROWS,
    "rewards": [mine.even, mine.lucky],
    "advantage": mine.plus_one,
    "loss": mine.reinforce,
    "source": mine.Counting,
}
DIAGNOSTICS = """
    diagnostics.information_every=1 diagnostics.gradients_every=1 diagnostics.gradient_buckets=2"""


@pytest.fixture(scope="module")
def run():
    return at.train(*small(f"{SETTINGS} {DIAGNOSTICS}"), **HOOKS)


def assert_the_hooks_ran(run, step):
    turns, evens = run.turns(step), []
    for row in turns:
        problem = row["reset_options"]["problem"]
        evens.append(int(problem["answer"]) % 2 == 0)
        parts = {"even": 2 * evens[-1], "lucky": 0.5 * mine.luck(row["output"])}
        assert (
            problem in ROWS and row["input"] == f"<|user|>{problem['prompt']}<|end|><|assistant|>"
        )
        assert row["reward_breakdown"] == pytest.approx(parts)
        assert row["success"] == evens[-1]
        assert row["advantage"] == pytest.approx(sum(parts.values()) + 1)
    wanted = {
        "step": step,
        "train/episodes": 6,
        "train/reward/even": pytest.approx(sum(evens) / 6),
        "eval/reward/even": 0.5,
        "eval/success": 0.5,
        "loss/clip": 0.125,
        "source/groups": 3 * step,
    }
    assert_holds(run.metrics[step], wanted)


def test_the_hooks_decide_the_rewards_the_advantages_and_the_loss(run):
    assert_the_hooks_ran(run, 1)
    assert run.metrics[1]["train/grad_norm"] > 0


def test_the_same_hooks_are_named_on_the_command_line_and_a_source_resumes():
    named = command(
        f"""{SETTINGS} run.dir=named env=dataset env.data=rows.jsonl env.eval_data=test.jsonl
        env.rewards=[mine.py:even,{mine.__name__}:lucky] algo.advantage=mine.py:plus_one
        algo.surrogate=mine.py:reinforce rollout.source=mine.py:Counting"""
    )
    for step in (1, 2):
        trainer(named, f"run.steps={step}")
        assert_the_hooks_ran(at.open_run("named"), step)


def test_a_run_gives_its_folder_its_settings_and_its_model(run):
    assert run.path.parent == Path("runs").resolve() and run.path.name.startswith("base-")
    assert_holds(run.config, {"run": {"name": "base"}, "env": {"name": "dataset"}})
    assert run.model_path == run.path / "checkpoints" / "step_1" / "model"
    assert AutoModelForCausalLM.from_pretrained(run.model_path).config.hidden_size == 16
    assert AutoTokenizer.from_pretrained(run.model_path).eos_token == "<|end|>"
    assert run.turns() == run.turns(step=1) and run.turns()[0]["step"] == 1
    held_out = [row["reset_options"]["problem"] for row in run.turns(0, evaluation=True)]
    assert sorted(held_out, key=str) == TEST_ROWS
    for opened in (at.open_run(str(run.path)), asyncio.run(at.open_run_async(run.path))):
        assert isinstance(opened, at.Run) and opened.metrics == run.metrics


def test_a_run_has_the_new_files_fields_and_metrics(run):
    recorded = data("records")
    for name in ("origin.json", "trained_rows.json"):
        assert json.loads((run.path / name).read_text())["format_version"] >= 1
    assert set(recorded["row"].split()) <= set(jsonl(run.path / "traj" / "1.jsonl")[0])
    assert not set(recorded["step"].split()) - set(run.metrics[1])
    assert run.metrics[1]["gradients/0/groups"] + run.metrics[1]["gradients/1/groups"] == 3


def test_other_functions_start_another_run_unless_the_call_resumes(run):
    changed = HOOKS | {"rewards": [mine.lucky, mine.even]}
    assert at.train(*small(SETTINGS), **changed, resume=True).path == run.path
    changed = HOOKS | {"advantage": lambda group: [0] * len(group.episodes)}
    assert at.train(*small(f"{SETTINGS} run.steps=0 run.eval_every=0"), **changed).path != run.path


def test_an_evaluation_takes_a_run_a_rollout_and_a_users_preset(run):
    Path("own/experiment").mkdir(parents=True)
    preset = "# @package _global_\ndefaults: [base, _self_]\nrun: {name: own}\n"
    Path("own/experiment/own.yaml").write_text(preset)
    result = at.evaluate(
        *small("experiment=own env.success_at=11"),
        model=run,
        eval_dataset=TEST_ROWS,
        rollout=mine.twice,
        config_dir="own",
    )
    assert result.path.name.startswith("own-eval-")
    assert_holds(result.metrics, [{"eval/score": 10.5, "eval/success": 0.5, "eval/turns": 2}])
    assert len(result.turns()) == 4


def test_a_mistake_is_a_user_error():
    with pytest.raises(at.UserError):
        at.train("run.stepz=1", dataset=ROWS, rewards=[mine.even])
    with pytest.raises(at.UserError):
        at.open_run("nowhere")
