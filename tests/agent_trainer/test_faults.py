"""Each fault ends in a clear message, with the last good state intact."""

import json
import pickle
import re
import resource
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from agent_trainer import cli, pause
from agent_trainer.commands import run
from agent_trainer.errors import UserError
from agent_trainer.store.checkpoints import list_checkpoints
from agent_trainer.store.run_folder import RunFolder
from analysis import cli as analysis_cli
from tests.helpers import (
    MAIN,
    SMALL,
    contents,
    differing,
    jsonl,
    toy_config,
    toy_settings,
    train,
    weights,
)

SETTINGS = (
    *("run.save_every=1", "run.keep_last=3", "rollout.max_reply_tokens=4"),
    *("algo=ppo", "optim.name=adamw"),
)


def only_message(errors):
    """`SMALL` sets keys of the warm start that it turns off, and each gets a warning."""
    [line] = (one for one in errors.splitlines() if "no effect without warm_start" not in one)
    return line


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The same run, left alone for two steps and for three."""
    root = tmp_path_factory.mktemp("finished")
    return {n: train(root / str(n), *SETTINGS, f"run.steps={n}") for n in (2, 3)}


@pytest.fixture
def folder(tmp_path, finished):
    return shutil.copytree(finished[2], tmp_path / "run")


def refusal(capsys, folder, *overrides):
    """The one line that extending the run ends with."""
    capsys.readouterr()
    assert cli.main([*SMALL, *SETTINGS, f"run.dir={folder}", "run.steps=3", *overrides]) == 1
    return capsys.readouterr().err.splitlines()[-1]


@contextmanager
def no_file_above(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("part", ["model/model.safetensors", "optimizer/*"])
def test_a_full_disk_during_a_checkpoint_leaves_the_one_before(folder, finished, capsys, part):
    size = max(path.stat().st_size for path in (finished[3] / "checkpoints/step_3").glob(part))
    with no_file_above(size - 1):
        said = refusal(capsys, folder)
    assert "step_3" in said and "free some" in said
    assert [one.state.step for one in list_checkpoints(folder)] == [1, 2]
    train(folder, *SETTINGS, "run.steps=3")
    assert not differing(finished[3], folder)


@pytest.mark.parametrize("size", [10_000, 100_000])
def test_a_disk_that_is_full_from_the_start_gives_the_same_message(tmp_path, capsys, size):
    with no_file_above(size):
        assert "free some" in refusal(capsys, tmp_path)


@pytest.mark.parametrize("size", [1_000, 100_000])
def test_a_lower_keep_last_frees_space_before_it_is_needed(folder, capsys, size):
    with no_file_above(size):
        refusal(capsys, folder, "run.keep_last=1")
    assert [one.state.step for one in list_checkpoints(folder)] == [2]


def test_a_full_disk_in_a_row_of_metrics_trips_no_reader(folder, finished, capsys):
    limit = (folder / "metrics.jsonl").stat().st_size + 5
    with pytest.raises(OSError, match="free some"), no_file_above(limit):
        RunFolder(folder).append_metrics({"step": 3})
    assert analysis_cli.main(["report", str(folder), "--out", str(folder.parent / "r.html")]) == 0
    assert "line 4 is cut short" in capsys.readouterr().err
    train(folder, *SETTINGS, "run.steps=3")
    assert not differing(finished[3], folder)


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def cut(path):
    path.write_bytes(path.read_bytes()[:40])


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("model/model.safetensors", flip_a_bit),
        ("model/tokenizer.json", cut),
        ("optimizer/*", flip_a_bit),
        ("critic_optimizer", shutil.rmtree),
        ("state.json", cut),
        ("buffer.json", cut),
        ("checksums.json", cut),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(
    folder, finished, capsys, pattern, damage
):
    newest = folder / "checkpoints" / "step_2"
    damage(min(newest.glob(pattern)))
    before = contents(folder)
    said = refusal(capsys, folder)
    assert "step_2 is damaged" in said and "move it away" in said and contents(folder) == before
    newest.rename(folder.parent / "away")
    train(folder, *SETTINGS, "run.steps=3")
    assert not differing(finished[3], folder)


def test_a_damaged_older_checkpoint_stops_nothing(folder, capsys):
    cut(folder / "checkpoints/step_1/state.json")
    assert weights(train(folder, *SETTINGS, "run.steps=3"), 3)
    assert "step_1 cannot be read" in capsys.readouterr().err


def test_a_damaged_reference_matters_only_to_a_run_that_reads_it(folder, tmp_path, capsys):
    flip_a_bit(folder / "checkpoints/step_2/reference/model.safetensors")
    fork = f"run.fork_from={folder}", "algo.kl_coef=0.1"
    assert "step_2/reference is damaged" in refusal(capsys, tmp_path / "fork", *fork)
    assert weights(train(folder, *SETTINGS, "run.steps=3"), 3)


def test_records_whose_checkpoints_are_gone_are_not_replaced(folder, capsys):
    shutil.rmtree(folder / "checkpoints")
    before = contents(folder)
    assert "checkpoints are gone" in refusal(capsys, folder) and contents(folder) == before


def test_a_step_whose_evaluation_fails_is_saved(tmp_path):
    settings = ["run.eval_every=2", "run.save_every=0", "eval.episodes=1", "env.evaluations=1"]
    config = toy_config("Wearing", *settings, "rollout.max_reply_tokens=2", f"run.dir={tmp_path}")
    with pytest.raises(UserError, match="step 2 is saved without its evaluation"):
        run(config)
    assert weights(tmp_path, 2) and len(jsonl(tmp_path / "metrics.jsonl")) == 3


@pytest.mark.slow
def test_sigterm_inside_an_environment_stops_the_run(tmp_path):
    command = [*MAIN, *toy_settings("Terminating"), "cluster=ray", f"run.dir={tmp_path}"]
    stopped = subprocess.run(command, capture_output=True, text=True)
    line = only_message(stopped.stderr)
    assert stopped.returncode == 143 and line.startswith("Interrupted.")


def test_a_schedulers_warning_pauses_an_evaluation(tmp_path, monkeypatch, capsys):
    command = [*SMALL, "mode=eval", "eval.agent=teacher", f"run.dir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(pause, "listen", pause.requested.set)
        assert cli.main(command) == pause.EXIT_CODE
    assert cli.main(command) == 0 and "Resuming after" in capsys.readouterr().out


def test_a_torn_file_is_noticed_without_checksums_too(folder, capsys):
    (folder / "checkpoints/step_2/checksums.json").unlink()
    cut(min(folder.glob("checkpoints/step_2/optimizer/*")))
    assert "step_2 is damaged" in refusal(capsys, folder)


def test_an_evaluation_needs_only_the_model_but_needs_it_whole(folder, capsys):
    newest = folder / "checkpoints" / "step_2"
    shutil.rmtree(newest / "optimizer")
    assert cli.main([*SMALL, *SETTINGS, "mode=eval", f"run.dir={folder}"]) == 0
    flip_a_bit(newest / "model" / "model.safetensors")
    assert "step_2 is damaged" in refusal(capsys, folder, "mode=eval", "eval.episodes=3")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.tiny.layers=1", "model.tiny.layers was 2, now 1"),
        ("model.lora.rank=2", "model.lora.rank was 0, now 2"),
        ("env.size=6", "env.size was 5, now 6"),
    ],
)
def test_another_model_or_task_cannot_resume_the_run(folder, finished, capsys, change, message):
    said = refusal(capsys, folder, change)
    assert message in said and "run.fork_from" in said and not differing(finished[2], folder)


@pytest.mark.parametrize("name", ["config.yaml", "checkpoints/step_2/state.json"])
def test_a_newer_format_is_refused_and_left_as_it_is(folder, capsys, name):
    text = (folder / name).read_text()
    (folder / name).write_text(re.sub(r": \d", ": 9", text, count=1))  # The version comes first.
    before = contents(folder)
    assert "format 9: upgrade agent-trainer" in refusal(capsys, folder)
    assert contents(folder) == before


@pytest.mark.slow
def test_a_second_run_on_the_folder_is_refused(folder, finished):
    command = [*MAIN, *SMALL, *SETTINGS, f"run.dir={folder}", "run.steps=3"]
    with RunFolder(folder).locked():
        second = subprocess.run(command, capture_output=True, text=True)
    line = only_message(second.stderr)
    assert second.returncode == 1 and "another run is using" in line
    assert not differing(finished[2], folder)


@pytest.mark.parametrize("carrier", ["module", "pickle"])
def test_loading_a_checkpoint_runs_no_code_from_it(folder, capsys, monkeypatch, carrier):
    model, mark = folder / "checkpoints" / "step_2" / "model", folder.parent / "ran"

    class Trap:
        def __reduce__(self):
            return open, (str(mark), "w")

    (model.parent / "checksums.json").unlink()
    if carrier == "module":
        (model / "own.py").write_text(f"open({str(mark)!r}, 'w')\nclass Config: ...")
        own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
        (model / "config.json").write_text(json.dumps(own))
    else:
        (model / "model.safetensors").unlink()
        (model / "pytorch_model.bin").write_bytes(pickle.dumps(Trap(), protocol=2))
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    assert "step_2" in refusal(capsys, folder) and not mark.exists()
