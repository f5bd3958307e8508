import shutil

import pytest

from agent_trainer.cli import main
from agent_trainer.config.identity import new_folder
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.sweep import load_sweep
from tests.helpers import SMALL, load_config, weights


@pytest.mark.slow
def test_every_combination_runs_in_a_folder_of_its_own(tmp_path):
    settings = [
        *SMALL,
        "run.steps=1",
        "rollout.max_reply_tokens=2",
        f"run.dir={tmp_path / 'données'}",
    ]
    assert main(["--multirun", *settings, "++run.seed=range(2)", "algo=grpo,ppo"]) == 0
    folders = sorted((tmp_path / "données").iterdir())
    assert [folder.name for folder in folders] == [
        f"run.seed={s},algo={a}" for s in (0, 1) for a in ("grpo", "ppo")
    ]
    assert weights(folders[0], 1) != weights(folders[2], 1)


@pytest.mark.slow
def test_default_folders_differ_even_if_the_swept_key_does_not_affect_training():
    commands = load_sweep(["env.solution_steps=[1,2],[3,4]", "cluster=ray,inline"])
    configs = [command.config() for command in commands]
    assert [config.env.args["solution_steps"] for config in configs[1:3]] == [[1, 2], [3, 4]]
    assert len({new_folder(config) for config in configs}) == 4


def test_a_mistake_in_the_last_run_stops_the_first(tmp_path, capsys):
    for sweep in ("run.steps=1,-1", "optim.lr=interval(0,1)"):
        assert main(["-m", *SMALL, sweep, f"run.dir={tmp_path}"]) == 1
        assert sweep.split("=")[0] in capsys.readouterr().err and not list(tmp_path.iterdir())


def stored_run(folder, *settings):
    folder.mkdir(parents=True, exist_ok=True)
    RunFolder(folder).write_config(load_config(settings).model_dump(mode="json"))


@pytest.mark.parametrize("is_a_run_too", [False, True])
def test_a_sweep_of_evaluations_finds_each_run_by_its_settings(tmp_path, is_a_run_too):
    if is_a_run_too:
        stored_run(tmp_path)
    for seed in (1, 2):
        stored_run(tmp_path / f"run.seed={seed}", f"run.seed={seed}")
    sweep = ["mode=eval", f"run.dir={tmp_path}", "run.seed=1,2", "eval.temperature=0,0.7"]
    names = [new_folder(command.config()).name for command in load_sweep(sweep)]
    assert names == ["run.seed=1", "run.seed=1", "run.seed=2", "run.seed=2"]


def test_evaluating_the_untrained_weights_under_a_sweeps_folder_gets_a_warning(
    tmp_path, warm_model, capsys
):
    stored_run(tmp_path / "sweep" / "run.seed=1", "run.seed=1")
    model = shutil.copytree(warm_model, tmp_path / "pretrained")
    settings = [*SMALL, "mode=eval", f"model.path={model}", f"run.dir={tmp_path / 'sweep'}"]
    settings += ["eval.episodes=1", "rollout.max_reply_tokens=2"]
    assert main(["-m", *settings, "run.seed=3,4"]) == 0
    assert "has these settings, so none of its checkpoints is used" in capsys.readouterr().err
    assert main(settings) == 0
    assert "before training, since run.dir holds a sweep" in capsys.readouterr().err
