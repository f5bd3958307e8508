import json
import random
import shutil
from pathlib import Path

import pytest
import yaml

import agent_trainer as at
from agent_trainer.commands import run
from agent_trainer.config.schema import Config
from agent_trainer.evaluation.intervals import success_rate
from analysis.cli import main
from analysis.compare import intervals
from analysis.compare.conditions import read_conditions
from tests.dumps import write
from tests.helpers import ROOT, jsonl, small_config, train


def counts(solved, repeats=1):
    return {("task", str(board)): (hit * repeats, repeats) for board, hit in enumerate(solved)}


def test_intervals_cover_the_truth_when_boards_and_seeds_both_vary():
    rng, covered = random.Random(0), 0
    for _ in range(200):
        boards = [rng.uniform(-0.3, 0.3) for _ in range(30)]
        skills = [rng.uniform(0.35, 0.65) for _ in range(3)]
        runs = [counts([rng.random() < skill + ease for ease in boards]) for skill in skills]
        estimate = intervals.success(runs)
        covered += estimate.low < 0.5 < estimate.high
    assert 186 <= covered < 200


def test_repeats_of_a_board_are_no_evidence_and_seeds_that_disagree_are():
    once = intervals.success([counts([0, 1] * 50)])
    assert intervals.success([counts([0, 1] * 50, 20)]) == once
    assert once.high - once.low == pytest.approx(2 * 1.96 * 0.05, abs=0.02)
    apart = intervals.success([counts([0] * 100), counts([1] * 100)])
    assert apart.mean == 0.5 and apart.low < 0.01 and apart.high > 0.99


def test_known_intervals():
    nothing = intervals.success([counts([0] * 50)])
    assert (nothing.low, nothing.high) == pytest.approx((0, 0.0714), abs=1e-4)
    runs = [{("task", str(b)): (hits, 100) for b in range(9)} for hits in (51, 55, 62, 50, 50, 50)]
    change = intervals.difference(runs[:3], runs[3:], True)
    half = 4.3027 * 0.055678 / 3**0.5  # Student's t for three differences.
    assert (change.low, change.high) == pytest.approx((0.06 - half, 0.06 + half), abs=1e-4)


def test_pairing_finds_a_small_gain_on_shared_boards():
    base, better = [counts([0] * 50 + [1] * 50 + [0] * 9)], [counts([0] * 43 + [1] * 57)]
    change = intervals.difference(better, base, True)
    assert (change.mean, change.boards) == (pytest.approx(0.07), 100) and change.low > 0
    assert intervals.success(better).low < intervals.success(base).mean + 0.05


def test_a_board_that_one_seed_lacks_still_counts_for_the_others():
    runs = [counts([1] * 50 + [0] * 50) for _ in range(3)]
    for seed, own in enumerate(runs):
        for board in range(50 + 10 * seed, 60 + 10 * seed):
            del own["task", str(board)]
    estimate = intervals.success(runs)
    assert (estimate.mean, estimate.boards) == (pytest.approx(150 / 270), 100)
    assert intervals.difference(runs, [counts([1] * 50 + [0] * 50)], False).mean == 0


def stored(folder, solved, *overrides):
    config = small_config(*overrides).model_dump(mode="json")
    rows = [
        {"episode_id": n, "turn": turn, "output": "", "problem_id": n, "success": bool(hit)}
        for n, hit in enumerate(solved)
        for turn in range(1 if hit else 9)
    ]
    write(folder / "eval", rows, 2)
    (folder / "config.yaml").write_text(json.dumps({"format_version": 1, **config}))
    metrics = {"step": 2, "eval/success": sum(solved) / len(solved), "eval/random_success": 0.05}
    (folder / "metrics.jsonl").write_text(json.dumps(metrics) + "\n")
    return str(folder)


def test_seeds_pool_zero_shot_runs_are_lines_and_differences_are_flagged(tmp_path, capsys):
    folders = [
        stored(tmp_path / f"{window}{seed}", [1] * hits + [0] * (10 - hits), *settings)
        for window, seed, hits in ((0, 0, 2), (1, 0, 8), (0, 1, 4), (1, 1, 6))
        for settings in [(f"rollout.history_turns={window}", f"run.seed={seed}")]
    ]
    folders.append(
        stored(tmp_path / "z", [1, 0], "mode=eval", "model.path=org/$big$", "env.size=6")
    )
    assert main(["compare", *folders, "--out", str(tmp_path / "plot.svg")]) == 0
    shown = capsys.readouterr().out
    _, none, one, zero_shot = (" ".join(line.split()) for line in shown.splitlines()[:4])
    assert none.startswith("pomdp_tiny history_turns=0 2 10 30.0 [") and " 20 40 " in none
    assert " 70.0 [" in one and " +40.0 [" in one and "] on 2 " not in zero_shot
    assert "did not take the same test: env.size\n" in shown and "run.seed" not in shown
    plot = (tmp_path / "plot.svg").read_text()
    assert plot.count("<!-- $big$ -->") == 2 and "chance" in plot


def test_evaluations_of_checkpoints_pool_and_pair_with_their_runs(tmp_path, warm_model, capsys):
    settings, folders = [f"model.path={warm_model}", "run.eval_every=1", "run.steps=1"], []
    for seed in (0, 1):
        folders.append(train(tmp_path / "all" / str(seed), *settings, f"run.seed={seed}"))
        again = ["mode=eval", "env.remembered_map=blank", f"run.dir={folders[-1]}"]
        folders.append(run(small_config(*settings, *again)))
    moved = (tmp_path / "all").rename(tmp_path / "moved")
    folders = [moved / folder.name for folder in folders]
    capsys.readouterr()
    assert main(["compare", *map(str, folders), "--out", str(tmp_path / "plot.png")]) == 0
    _, intact, blank, gap, *notes = capsys.readouterr().out.splitlines()
    assert "Warning" not in str(notes)
    mean = sum(jsonl(folder / "metrics.jsonl")[-1]["eval/success"] for folder in folders[::2]) / 2
    assert f" {100 * mean:.1f} [" in intact and not gap
    assert blank.split()[1:5] == [
        "remembered_map=blank",
        "pomdp_tiny",
        "remembered_map=intact",
        "2",
    ]


def test_a_setting_that_only_one_condition_has_is_flagged(tmp_path, capsys):
    folders = [
        stored(tmp_path / "a", [1]),
        stored(tmp_path / "b", [1], "env.x=3", "run.fork_from=c"),
    ]
    assert main(["compare", *folders, "--out", str(tmp_path / "plot.png")]) == 0
    shown = capsys.readouterr().out
    assert "same test: env.x" in shown and "\nrun.fork_from " in shown


def test_a_folder_with_no_evaluation_is_named(tmp_path, capsys):
    write(tmp_path / "traj", [])
    assert main(["compare", str(tmp_path)]) == 1
    assert "is not a run folder with an evaluation" in capsys.readouterr().err


def test_a_first_release_run_pools_with_its_command_of_today_and_with_diagnostics(tmp_path):
    old = next(ROOT.glob("tests/fixtures/format_1/ppo-*"))
    config = Config.model_validate(at.open_run(old).config).model_dump(mode="json")
    config["diagnostics"]["information_every"] = 5
    shutil.copytree(old, new := tmp_path / "new")
    (new / "config.yaml").write_text(yaml.safe_dump({"format_version": 1, **config}))
    assert len(read_conditions([old, new])) == 1


def test_evaluations_against_other_opponents_are_other_tests(tmp_path, capsys):
    folders = [
        stored(tmp_path / name, [1, 0], "mode=eval", f"rollout.eval_opponents=[{name}]")
        for name in ("random", "other")
    ]
    assert main(["compare", *folders, "--out", str(tmp_path / "plot.png")]) == 0
    assert "same test: rollout.eval_opponents" in capsys.readouterr().out


def test_a_seed_that_never_reported_success_counts_as_lost_beside_one_that_did(tmp_path):
    folders = [tmp_path / "0", tmp_path / "1"]
    for seed, (folder, solved) in enumerate(zip(folders, ([1, 1, 1, 0], [0] * 4), strict=True)):
        stored(folder, solved, f"run.seed={seed}")
        file = folder / "eval" / "2.jsonl"
        file.write_text(file.read_text().replace('"success": false', '"success": null'))
    [condition] = read_conditions(folders)
    assert not condition.results[1].counts and intervals.success(condition.counts).mean == 3 / 8


def test_unjudged_episodes_are_flagged(tmp_path, in_tmp_path, capsys):
    folder = stored(tmp_path / "run", [1, 0])
    (tmp_path / "run/metrics.jsonl").write_text('{"step": 2, "eval/unjudged_episodes": 90}\n')
    assert main(["compare", folder]) == 0
    assert "without 90 unjudged episode(s)" in capsys.readouterr().out


def rewrite_rows(folder, change):
    file = folder / "eval" / "2.jsonl"
    write(folder / "eval", [row | change(row) for row in jsonl(file)], 2)


@pytest.mark.parametrize(("setting", "rate"), [("optim.lr=0.5", 0.25), ("env.size=6", 0.5)])
def test_a_condition_that_never_wins_a_task_has_lost_it_if_the_test_is_the_same(
    tmp_path, setting, rate
):
    stored(both := tmp_path / "both", [1, 0, 1, 0])
    stored(one := tmp_path / "one", [1, 0, 0, 0], setting)
    for folder in (both, one):
        rewrite_rows(
            folder,
            lambda row: {"task": str(row["problem_id"] // 2), "success": row["success"] or None},
        )
    rates = [intervals.success(own.counts).mean for own in read_conditions([both, one])]
    assert rates == [0.5, rate]


def test_runs_that_met_other_opponents_under_equal_settings_took_other_tests(tmp_path, capsys):
    folders = [stored(tmp_path / name, [1, 0], f"rollout.opponent={name}") for name in "ab"]
    for name in "ab":
        rewrite_rows(tmp_path / name, lambda row, name=name: {"opponents": {"second": name}})
    assert main(["compare", *folders, "--out", str(tmp_path / "plot.png")]) == 0
    assert "same test: their opponents differ" in capsys.readouterr().out


def test_boards_that_agree_by_chance_give_no_more_evidence_than_their_episodes():
    solved = (4, 4, 4, 5)
    ours = intervals.success([{("task", str(n)): (hits, 8) for n, hits in enumerate(solved)}])
    trainers = success_rate([(str(n), k < hits) for n, hits in enumerate(solved) for k in range(8)])
    assert (ours.low, ours.high) == pytest.approx((trainers.low, trainers.high))


GIVES_UP = """
from envs.base import TextEnv, verdict

class GivesUp(TextEnv):
    def __init__(self):
        super().__init__("maths")

    def reset(self, *, seed=None, options=None):
        self.is_easy = seed % 4 > 0
        return "Say yes.", {"problem_id": str(seed), "success": False}

    def step(self, action):
        return verdict(action == "yes")

    def optimal_action(self):
        return "yes" if self.is_easy else None
"""


def test_episodes_that_end_before_their_first_reply_are_not_passed_over(in_tmp_path, capsys):
    Path("game.py").write_text(GIVES_UP)
    settings = ["env=custom", "env.id=game.py:GivesUp", "eval.agent=optimal", "eval.episodes=8"]
    folder = str(at.evaluate(*settings, "cluster=inline", "log.report=false").path)
    capsys.readouterr()
    assert main(["compare", folder]) == 0
    assert "solved 75.0% by its metrics, and 100.0% by the rows" in capsys.readouterr().out
    assert main(["failures", folder]) == 0
    assert "2 episode(s) ended before their first reply" in capsys.readouterr().out
