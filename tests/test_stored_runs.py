"""What users have stored goes on working. Never mend these by writing the fixtures again."""

import json
import shutil
from contextlib import chdir

import pytest
from safetensors.torch import load_file

from agent_trainer import cli
from analysis import cli as analysis_cli
from tests.helpers import ROOT, jsonl
from tests.stored_runs import COMMANDS


@pytest.fixture(params=["format_1", "format_2"])
def stored(request, tmp_path):
    """Each kind's folder, where its command looks for it by default."""
    runs = shutil.copytree(ROOT / "tests" / "fixtures" / request.param, tmp_path / "runs")
    with chdir(tmp_path):
        yield {folder.name.partition("-")[0]: folder for folder in runs.iterdir()}


def go_on(kind, *overrides):
    assert cli.main([*COMMANDS[kind], *overrides]) == 0


def updates(checkpoint):
    [file] = (checkpoint / "critic_optimizer").iterdir()
    return {int(count) for name, count in load_file(file).items() if name.endswith(":step")}


def test_the_same_command_finds_the_run_and_resumes_it(stored, capsys):
    folder, checkpoints = stored["ppo"], stored["ppo"] / "checkpoints"
    steps, rows = (folder / "traj" / "2.jsonl").read_bytes(), jsonl(folder / "metrics.jsonl")
    [supply] = json.loads((checkpoints / "step_2/buffer.json").read_text())["supplies"].values()
    waiting = {str(job["index"]) for job in supply["finished"] + supply["unfinished"]}
    go_on("ppo", "run.steps=3")
    assert f"Resuming from runs/{folder.name}/checkpoints/step_2" in capsys.readouterr().out
    assert (folder / "traj" / "2.jsonl").read_bytes() == steps
    assert jsonl(folder / "metrics.jsonl")[:-1] == rows[:3]
    assert {row["group_id"] for row in jsonl(folder / "traj" / "3.jsonl")} == waiting
    assert (updates(checkpoints / "step_2"), updates(checkpoints / "step_3")) == ({2}, {3})


@pytest.mark.parametrize("stored", ["format_2"], indirect=True)
def test_a_run_with_only_an_adapter_resumes_and_merges(stored, tmp_path):
    go_on("adapter", "run.steps=3")
    assert updates(stored["adapter"] / "checkpoints" / "step_3") == {3}
    assert cli.main(["merge", str(stored["adapter"]), "merged"]) == 0
    assert "lm_head.weight" in load_file(tmp_path / "merged" / "model.safetensors")


def test_its_checkpoint_is_evaluated_and_forked(stored, tmp_path):
    go_on("ppo", "mode=eval", f"model.path={stored['ppo']}", "run.dir=evaluated")
    go_on("ppo", f"run.fork_from={stored['ppo']}", "optim.lr=1e-5", "run.steps=3", "run.dir=fork")
    assert jsonl(tmp_path / "evaluated" / "metrics.jsonl")[0]["eval/episodes"] == 4
    assert updates(tmp_path / "fork" / "checkpoints" / "step_3") == {3}


def test_a_collection_and_a_stopped_evaluation_go_on(stored, capsys):
    ids = (stored["collect"] / "finished_ids.txt").read_text()
    go_on("collect", "run.steps=3")
    now = (stored["collect"] / "finished_ids.txt").read_text()
    assert now.startswith(ids) and (len(ids.split()), len(now.split())) == (4, 6)
    go_on("eval")
    printed = capsys.readouterr()
    assert "Resuming after 2 finished" in printed.out and not printed.err
    assert jsonl(stored["eval"] / "metrics.jsonl")[0]["eval/episodes"] == 4


def test_the_analysis_reads_them(stored, capsys):
    assert analysis_cli.main(["map", str(stored["collect"]), "--json"]) == 0
    assert [step["exact_pct"] for step in json.loads(capsys.readouterr().out)] == [100, 100]
    for command, kind in (("report", "ppo"), ("compare", "ppo"), ("merge", "collect")):
        assert analysis_cli.main([command, str(stored[kind])]) == 0
