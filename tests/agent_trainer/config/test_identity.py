"""Which run a command means."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import pytest

import agent_trainer as at
from agent_trainer.cli import main
from agent_trainer.commands import run
from agent_trainer.config import identity
from agent_trainer.config.compose import load_config, presets
from agent_trainer.config.overrides import declared_keys
from agent_trainer.config.schema import Config, DatasetConfig, TaskConfig, flatten
from agent_trainer.config.section import TRAINING, Section
from tests.helpers import ROWS, SMALL_BASE, small_settings, took_steps, write_rows

pytestmark = pytest.mark.usefixtures("in_tmp_path")

REWARD = """import zlib
def score(completions):
    return [zlib.crc32(text.encode()) % 7 for text in completions]
"""
DATASET = [
    "experiment=base",
    *SMALL_BASE,
    "env=dataset",
    "env.data=rows.jsonl",
    "env.rewards=[mine.py:score]",
]


def runs():
    return sorted(Path("runs").iterdir())


def undeclared(section, prefix=""):
    for name, field in section.model_fields.items():
        if inner := identity.section_in(field.annotation):
            yield from undeclared(inner, f"{prefix}{name}.")
        elif section.declared(name) is None:
            yield prefix + name


def test_every_key_declares_what_it_affects():
    assert [*undeclared(Config), *undeclared(DatasetConfig), *undeclared(TaskConfig)] == ["mode"]

    class Careless(Section):
        careful: Annotated[int, TRAINING]
        careless: int

    assert list(undeclared(Careless)) == ["careless"]


def test_a_key_that_is_newer_than_the_first_release_says_what_runs_had_before():
    first = Path(identity.__file__).with_name("release_1").rglob("*.yaml")
    text = "".join(file.read_text() for file in first)
    leaves = [key for key, kind in declared_keys() if not identity.section_in(kind)]
    new = [key for key in leaves if f"{key.rpartition('.')[2]}:" not in text]
    assert "rollout.reply_format" in new and all(identity.declaration(key).is_added for key in new)


def test_a_new_keys_old_value_stays_out_of_the_hash():
    settings = identity.training_settings(load_config())
    without = {key: value for key, value in settings.items() if key != "rollout.reply_format"}
    assert identity.digest(settings) == identity.digest(without)
    assert identity.digest(settings) != identity.digest(settings | {"rollout.reply_format": "raw"})


NEWER_PRESETS = {"base", "pomdp_14b", "pomdp_smollm2_learn", "tictactoe"}


@pytest.mark.parametrize("name", sorted(set(presets()["experiment"]) - NEWER_PRESETS))
def test_each_demo_composes_to_what_it_did_in_the_first_release(name):
    now, then = (
        flatten(load_config([f"experiment={name}"], first_release=one)) for one in (False, True)
    )
    assert now == then | {"sampler.cache_share": now["sampler.cache_share"]}  # A mended fault.


def test_base_is_neutral_and_a_tasks_own_limits_win_over_an_experiments():
    base = load_config(["experiment=base"])
    assert (
        not (base.warm_start.steps or base.lockstep)
        and base.optim.lr <= 1e-5
        and base.run.eval_every
    )
    one_turn = ["experiment=pomdp_3b", "env=maths"]
    assert (
        load_config(one_turn).rollout.max_turns
        == 1
        < load_config(one_turn, first_release=True).rollout.max_turns
    )
    assert load_config([*one_turn, "rollout.max_turns=3"]).rollout.max_turns == 3


@pytest.mark.slow
def test_a_first_release_run_keeps_a_preset_that_has_been_mended_since(capsys):
    command = [
        s
        for s in small_settings("experiment=pomdp_3b", "model=tiny", "env=bandit")
        if "max_turns" not in s
    ]
    then = load_config(command, first_release=True)
    assert then.rollout.max_turns != load_config(command).rollout.max_turns
    (run(then) / "origin.json").unlink()
    assert main([*command, "run.steps=3"]) == main(["++" + one for one in command]) == 0
    [folder] = runs()
    assert "the first release had other presets (rollout.max_turns was" in capsys.readouterr().err
    assert at.open_run(folder).metrics[-1]["step"] == 3
    assert at.open_run(folder).config["rollout"]["max_turns"] == then.rollout.max_turns


@pytest.fixture
def files():
    Path("mine.py").write_text(REWARD)
    write_rows(Path("rows.jsonl"))


def test_the_same_command_resumes_under_its_stored_settings_when_a_preset_has_changed(
    files, capsys
):
    (preset := Path("presets/experiment/mine.yaml")).parent.mkdir(parents=True)
    command = ["--config-dir", "presets", *DATASET[1:], "experiment=mine"]
    for rate, steps in ((0.001, 2), (0.002, 3)):
        preset.write_text(f"# @package _global_\ndefaults: [base, _self_]\noptim: {{lr: {rate}}}\n")
        assert main([*command, f"run.steps={steps}"]) == 0
    [folder] = runs()
    assert [row["train/lr"] for row in at.open_run(folder).metrics[1:]] == [0.001] * 3
    assert "optim.lr was 0.001, now 0.002" in capsys.readouterr().err
    assert main([*command, "mode=eval"]) == 0 and "step_3" in capsys.readouterr().out
    assert main([*command, "run.name=anew"]) == 0
    assert at.open_run(runs()[0]).metrics[1]["train/lr"] == 0.002


def test_a_mended_preset_replaces_one_under_which_the_run_never_got_a_result(files):
    (preset := Path("presets/experiment/mine.yaml")).parent.mkdir(parents=True)
    Path("mine.py").write_text(f"{REWARD}def broken(completions):\n    raise KeyError\n")
    command = ["--config-dir", "presets", *SMALL_BASE, "experiment=mine", "env.data=rows.jsonl"]
    head = "# @package _global_\ndefaults: [base, {override /env: dataset}, _self_]\n"
    for reward, status in (("broken", 1), ("score", 0)):
        preset.write_text(f"{head}env: {{rewards: ['mine.py:{reward}']}}\n")
        assert main(command) == status


def test_a_command_that_left_no_result_does_not_adopt_the_next_run_in_its_folder(files, capsys):
    Path("mine.py").write_text("def score(completions):\n    raise KeyError\n")
    assert main([*DATASET, "run.dir=out", "optim.lr=0.1"]) == 1
    Path("mine.py").write_text(REWARD)
    assert main([*DATASET, "run.dir=out", "optim.lr=0.2"]) == 0
    assert main([*DATASET, "run.dir=out", "optim.lr=0.1", "run.steps=3"]) == 1
    assert "optim.lr was 0.2, now 0.1" in capsys.readouterr().err


def test_a_run_that_was_once_named_by_its_folder_is_still_found_without_it(files):
    assert main(DATASET) == 0
    moved = runs()[0].rename("runs/renamed")
    assert main([*DATASET, "run.steps=3", f"run.dir={moved}"]) == 0
    assert main([*DATASET, "run.steps=4"]) == 0
    assert runs() == [moved] and took_steps(at.open_run(moved)) == [1, 2, 3, 4]


def test_a_run_is_found_by_its_settings_whatever_its_folder_is_called(files):
    assert main(DATASET) == 0
    moved = runs()[0].rename("runs/renamed")
    (broken := Path("runs/broken")).mkdir()
    (broken / "config.yaml").write_text("format_version: 99\nmode: train\n")
    assert main([*DATASET, "run.steps=3", "rollout.temperature=1.0"]) == 0  # Another spelling.
    assert runs() == [broken, moved] and took_steps(at.open_run(moved)) == [1, 2, 3]
    assert len(json.loads((moved / "origin.json").read_text())["commands"]) == 2


@pytest.mark.parametrize("name", ["mine.py", "helper.py", "rows.jsonl"])
def test_an_edited_file_is_noticed_on_resume_and_an_evaluation_is_played_again(files, capsys, name):
    Path("helper.py").write_text("BONUS = 100")
    Path("mine.py").write_text(
        code := f"from . import helper\n{REWARD.replace('% 7', '% 7 + helper.BONUS - 100')}"
    )
    assert main(DATASET) == 0
    evaluation = [
        *DATASET,
        "mode=eval",
        f"model.path={shutil.copytree(at.open_run(runs()[0]).model_path, 'model')}",
    ]
    assert main(evaluation) == main(evaluation) == main([*DATASET, "run.steps=3"]) == 0
    printed = capsys.readouterr()
    assert "changed" not in printed.err and "This evaluation is done" in printed.out
    if name == "rows.jsonl":
        write_rows(Path(name), [*ROWS, {"prompt": "One more."}])
    else:
        Path(name).write_text("BONUS = 200" if name == "helper.py" else code.replace("- 100", ""))
    assert main([*DATASET, "run.steps=4"]) == main(evaluation) == 0
    warnings = capsys.readouterr().err
    assert f"{name} changed after" in warnings and f"{name} changed, so the evaluation" in warnings
    scores = [at.open_run(folder).metrics[-1]["eval/score"] for folder in runs()]
    assert len(scores) == 2 and all((score >= 100) == name.endswith(".py") for score in scores)
