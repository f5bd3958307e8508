"""`--help`, `list` and `explain`."""

import shutil

import pytest

import agent_trainer as at
from agent_trainer.cli import main
from agent_trainer.config.compose import load_config, presets
from agent_trainer.config.identity import section_in
from agent_trainer.config.overrides import declared_keys
from agent_trainer.reference.keys import all_keys
from agent_trainer.reference.list_command import GROUPS
from agent_trainer.reference.metrics import find_metric
from agent_trainer.reference.presets import all_presets
from tests.helpers import ROOT, jsonl


@pytest.fixture
def printed(capsys):
    def by(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    return by


def test_the_help_fits_one_screen_and_its_jobs_compose(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 28 and max(map(len, text.splitlines())) <= 80
    jobs = [line.partition("agent-trainer ")[2] for line in text.replace("\\\n", "").splitlines()]
    modes = [load_config(job.split()).mode for job in jobs if job.startswith(("exp", "mode"))]
    assert modes == ["train", "train", "replay"]


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.strip() == at.__version__


def test_every_preset_is_listed_with_a_description(printed):
    assert set(GROUPS.values()) == set(presets())
    for kind, group in GROUPS.items():
        lines = printed("list", kind).splitlines()
        named = [line.split()[0] for line in lines if not line.startswith(" ")]
        assert named == [f"{group}={name}" for name in presets()[group]]
    assert all(preset.description.endswith(".") for preset in all_presets())
    assert "algo=dr_grpo Dr. GRPO: it divides" in " ".join(printed("list", "algorithms").split())


def test_every_key_of_the_schema_has_one_explanation(printed):
    names = [key.name for key in all_keys() if not key.name.startswith(("env.", "tasks."))]
    leaves = {key for key, kind in declared_keys() if not section_in(kind)}
    assert len(names) == len(set(names)) and set(names) <= dict(declared_keys()).keys()
    assert leaves - set(names) == {"env.name", "env.id"}
    assert all(f"\n{name} " in "\n" + printed("list", "keys") for name in names[::40])


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("algo.kl_coef", ["weight of the KL", "0.0 under experiment=base, and 0.02 in the"]),
        ("++rollout.max_turns=3", ["most replies", "Its default is 15.", "does not resume"]),
        ("run.steps", ["may change when"]),
        ("run.name", ["does not resume"]),
        ("algo.critic.lam", ["comes with algo=ppo, which sets it to 1.0"]),
        ("env.size", ["env=frozen_lake, which sets it to 4", "env=sokoban, which sets it to 5"]),
        ("tasks.lake.weight", ["sum of all weights", "Its default is 1.0."]),
        ("filter", ["filter.strategy", "filter.resample_rounds"]),
        ("algo=dapo", ["DAPO:", "resample_rounds: 3"]),
        ("eval/lake/pass@4", ["unbiased estimate"]),
        ("{train,eval}/success", ["solved their problem"]),
        ("model.template_args.enable_thinking=false", ["arguments for the chat template"]),
        ("tasks.lake.rollout.max_turns", ["the task's own rollout keys"]),
    ],
)
def test_explanations(printed, name, parts):
    text = printed("explain", name)
    assert not [part for part in parts if part not in text]


def test_an_unknown_name_gets_the_nearest_one(capsys):
    assert main(["explain", "kl_coef"]) == 1
    assert "Did you mean algo.kl_coef?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("eval/success", "{train,eval}/success"),
        ("train/lake/solver/success", "{train,eval}/success"),
        ("train/reward/success", "{train,eval}/reward/<name>"),
        ("eval/lake/random_success_low", "eval/<baseline>_success_{low,high}"),
        ("eval/lift_over_bare_low", "eval/lift_over_<baseline>_{low,high}"),
        ("eval/success_min", "{train,eval}/success_min"),
        ("train/kl", "train/kl"),
        ("loss/kl", "loss/<name>"),
        ("eval/kl", None),
        ("time/lake/step", None),
    ],
)
def test_a_metric_finds_its_own_entry(name, pattern):
    found = find_metric(name)
    assert (found and found[1].pattern) == pattern


def test_the_runs_of_every_release_are_listed_and_a_damaged_one_hides_no_other(tmp_path, printed):
    shutil.copytree(ROOT / "tests" / "fixtures", tmp_path / "runs")
    mix, swarm = (next(tmp_path.glob(f"runs/*/{name}-*")) for name in ("mix", "swarm"))
    (swarm / "metrics.jsonl").write_text("\x1b[2J\n")
    lines = printed("list", "runs", str(tmp_path / "runs")).splitlines()
    assert len(lines) == 1 + len(list(tmp_path.glob("runs/*/*/config.yaml")))
    assert lines[-1].startswith(f"{swarm} cannot be read") and "not JSON" in lines[-1]
    assert all("the teacher agent" in line for line in lines if "/collect-" in line)
    [line] = [line for line in lines if line.startswith(str(mix))]
    last = [row for row in jsonl(mix / "metrics.jsonl") if "eval/success" in row][-1]
    assert "+".join(at.open_run(mix).config["tasks"]) in line
    assert f"success {last['eval/success']:.1%}" in line and line.endswith(f"step {last['step']}")


def test_a_folder_without_runs(tmp_path, printed, capsys):
    assert "holds no runs" in printed("list", "runs", str(tmp_path))
    assert main(["list", "runs", str(tmp_path / "none")]) == 1
    assert "there is no folder" in capsys.readouterr().err
