import subprocess
import sys

import pytest

from agent_trainer.config.compose import load_config
from analysis.cli import _parser
from analysis.zeroshot import overrides
from tests.helpers import ROOT, jsonl, train


def composed(flags):
    return load_config(
        overrides(_parser().parse_args(["zeroshot", "--model", "a/b", *flags.split()]))
    )


def test_ragens_flags_and_their_defaults():
    config = composed("")
    assert (config.mode, config.model.path, config.eval.temperature) == ("eval", "a/b", 0)
    assert (config.eval.episodes, config.rollout.max_turns, config.run.seed) == (50, 150, 42)
    assert composed("env=countdown").rollout.max_turns == 1
    config = composed("--max_context_window 1 --min_solution_steps 2 3 --tensor_parallel_size 2")
    assert (config.rollout.history_turns, config.env.args["solution_steps"]) == (1, [2, 3])
    assert (config.sampler.backend, config.sampler.tensor_parallel) == ("vllm", 2)
    config = composed("--max_context_window -1 --base_url http://127.0.0.1:1/v1 --output é,1")
    assert (config.rollout.history_turns, config.sampler.backend, config.run.dir) == (
        None,
        "api",
        "é,1",
    )


def test_like_takes_a_mix(tmp_path):
    settings = load_config(["experiment=cocktail"])
    (tmp_path / "config.yaml").write_text('{"format_version": 1, ' + settings.model_dump_json()[1:])
    config = composed(f"--like {tmp_path} --n_episodes 3")
    assert config.tasks == settings.tasks
    assert (config.eval.episodes, config.eval.temperature, config.eval.repeats) == (3, 0.7, 4)
    config = composed(f"--like {tmp_path} --max_steps 50")
    assert [task.rollout.max_turns for task in config.tasks.values()] == [50, 50, 1]


@pytest.mark.slow
def test_like_a_run_repeats_that_runs_evaluation(tmp_path, warm_model):
    settings = [
        "run.eval_every=1",
        "run.steps=1",
        "eval.temperature=0.9",
        "rollout.history_turns=2",
    ]
    trained = train(tmp_path / "a run", f"model.path={warm_model}", "run.seed=5", *settings)
    flags = ["--model", trained, "--like", trained, "--output", tmp_path / "out"]
    subprocess.run([sys.executable, "-m", "analysis", "zeroshot", *flags], cwd=ROOT, check=True)
    theirs, ours = jsonl(trained / "eval" / "1.jsonl"), jsonl(tmp_path / "out" / "eval" / "0.jsonl")
    assert [(r["input"], r["output"]) for r in ours] == [(r["input"], r["output"]) for r in theirs]
    assert (tmp_path / "out" / "report.html").exists()


def test_like_takes_a_games_source_and_opponents(tmp_path):
    settings = load_config(["experiment=tictactoe", "rollout.eval_opponents=[mine.py:move]"])
    (tmp_path / "config.yaml").write_text('{"format_version": 1, ' + settings.model_dump_json()[1:])
    rollout = composed(f"--like {tmp_path}").rollout
    assert rollout.source.endswith("Matches") and rollout.eval_opponents == ["mine.py:move"]
