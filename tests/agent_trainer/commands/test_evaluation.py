import re
import shutil

import pytest

from agent_trainer.commands import run
from agent_trainer.errors import UserError
from tests.helpers import (
    SMALL_BASE,
    contents,
    jsonl,
    load_config,
    small_config,
    small_settings,
    toy_config,
    train,
    write_rows,
)


def results(folder):
    return {k: v for k, v in jsonl(folder / "metrics.jsonl")[-1].items() if k.startswith("eval/")}


@pytest.mark.parametrize(
    ("agent", "low", "high"), [("random", 0.04, 0.13), ("teacher", 0.9, 1), ("optimal", 1, 1)]
)
def test_baselines_stand_beside_chance_with_intervals(tmp_path, capsys, agent, low, high):
    metrics = results(run(load_config(["mode=eval", f"eval.agent={agent}", f"run.dir={tmp_path}"])))
    assert low <= metrics["eval/success"] <= high and 0.04 < metrics["eval/random_success"] < 0.13
    assert metrics["eval/success_low"] < metrics["eval/success"] <= metrics["eval/success_high"]
    assert len({row["episode_id"] for row in jsonl(tmp_path / "eval" / "0.jsonl")}) == 256
    assert f"on {metrics['eval/problems']} problems" in capsys.readouterr().out


def test_a_checkpoint_evaluates_as_it_did_in_training(tmp_path, warm_model):
    sampled, trained = ["eval.temperature=1.0", "eval.episodes=24"], tmp_path / "run"
    train(trained, f"model.path={warm_model}", "run.eval_every=2", *sampled)
    before, step = contents(trained), trained / "checkpoints" / "step_2"
    for n, path in enumerate((step / "model", step, trained)):
        folder = run(
            small_config(
                "mode=eval", f"model.path={path}", f"run.dir={tmp_path / str(n)}", *sampled
            )
        )
        assert results(folder) == results(trained)
    beside = run(small_config("mode=eval", f"run.dir={trained}", *sampled))
    assert beside != trained and results(beside) == results(trained)
    assert contents(trained) == before


def test_the_training_command_with_mode_eval_finds_its_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run(small_config("mode=eval"))
    assert "untrained model" in capsys.readouterr().err
    trained = run(small_config("run.steps=1"))
    run(small_config("mode=eval"))
    assert f"Evaluating runs/{trained.name}/checkpoints/step_1/model" in capsys.readouterr().out


def test_a_level_file_is_evaluated_in_order(tmp_path):
    (tmp_path / "a.xsb").write_text("######\n#@ $.#\n######\n\n#####\n#.$@#\n#####\n")
    settings = [
        "mode=eval",
        "eval.agent=optimal",
        "eval.episodes=2",
        f"env.levels={tmp_path / 'a.xsb'}",
    ]
    folder = run(load_config([*settings, f"run.dir={tmp_path / 'out'}"]))
    assert [row["action"] for row in jsonl(folder / "eval" / "0.jsonl")] == [
        "Right",
        "Right",
        "Left",
    ]


def test_an_evaluation_is_not_overwritten_by_another(tmp_path):
    run(small_config("mode=eval", "eval.agent=random", f"run.dir={tmp_path}"))
    with pytest.raises(UserError, match=r"another evaluation.*eval\.agent was random"):
        run(small_config("mode=eval", "eval.agent=teacher", f"run.dir={tmp_path}"))
    with pytest.raises(UserError, match="holds an evaluation"):
        train(tmp_path)


def test_an_agent_that_the_environment_cannot_serve_is_an_error():
    with pytest.raises(UserError, match=r"needs optimal_action\(\)"):
        run(toy_config("Taught", "mode=eval", "eval.agent=optimal"))


def test_a_named_model_is_evaluated_as_it_is(tmp_path, warm_model, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    base = f"model.path={warm_model}"
    trained = run(small_config(base, "run.steps=1"))
    run(small_config(base, "mode=eval"))
    printed = capsys.readouterr()
    assert f"Evaluating {warm_model}" in printed.out and f"run.dir={trained}" in printed.err
    run(small_config(base, "mode=eval", f"run.dir={trained}"))
    assert "step_1/model" in capsys.readouterr().out
    run(small_config(f"model.path={trained / 'reference'}", "mode=eval", f"run.dir={trained}"))
    assert "/reference" in capsys.readouterr().out


def test_evaluating_on_training_problems_is_pointed_out(tmp_path, capsys):
    settings = [f"run.dir={tmp_path / 'run'}", "rollout.max_reply_tokens=2"]
    run(toy_config("Listed", *settings, "run.steps=1", "run.eval_every=1", "eval.episodes=2"))
    for episodes in (2, 3):
        run(toy_config("Listed", *settings, "mode=eval", f"eval.episodes={episodes}"))
        assert ("only the first 2 of custom were held out" in capsys.readouterr().err) == (
            episodes == 3
        )


def test_results_are_labelled_with_the_decoding_that_gave_them(tmp_path, capsys):
    settings = ["run.eval_every=1", "rollout.max_reply_tokens=2"]
    train(tmp_path, *settings, "run.steps=1", "eval.temperature=0")
    train(tmp_path, *settings, "run.steps=1", "eval.temperature=1.5")
    assert "temperature 1.5" not in capsys.readouterr().out
    train(tmp_path, *settings, "run.steps=2", "eval.temperature=1.5")
    assert re.search(r"temperature 1\.5.*before RL.*but in.*greedy", capsys.readouterr().out, re.S)


def test_an_evaluation_is_played_again_only_for_new_weights(tmp_path, warm_model, capsys):
    model = shutil.copytree(warm_model, tmp_path / "model")
    config = small_config("mode=eval", f"model.path={model}", f"run.dir={tmp_path / 'out'}")
    for changed, played in ((False, True), (False, False), (True, True)):
        if changed:
            (model / "model.safetensors").touch()
        assert results(run(config))["eval/episodes"] == 8
        assert ("Evaluating" in capsys.readouterr().out) == played


def test_another_task_or_another_model_than_the_runs_gets_a_warning(tmp_path, warm_model, capsys):
    short = "rollout.max_reply_tokens=2", "eval.episodes=1"
    folder = run(toy_config("Bare", *short, "run.steps=0", f"run.dir={tmp_path / 'run'}"))
    train(tmp_path / "sokoban", *short, "mode=eval", f"model.path={folder}")
    assert "another task: env.id was" in capsys.readouterr().err
    plain = shutil.copytree(warm_model, tmp_path / "plain")
    run(toy_config("Bare", *short, "mode=eval", f"run.dir={folder}", f"model.path={plain}"))
    assert "not the model of that run" in capsys.readouterr().err


def test_other_arguments_of_the_environment_get_a_warning(tmp_path, capsys):
    short = "rollout.max_reply_tokens=2", "eval.episodes=1"
    folder = train(tmp_path / "run", *short, "run.steps=0")
    for size, warns in ((5, False), (6, True)):
        train(tmp_path / str(size), *short, "mode=eval", f"model.path={folder}", f"env.size={size}")
        assert ("another task: env.size was 5, now 6" in capsys.readouterr().err) == warns


def test_a_longer_time_limit_for_tools_is_evaluated_again(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        'def look(word: str):\n    """Looks a word up."""\n'
        "def one(completions):\n    return [1.0] * len(completions)\n"
    )
    hooks = (f"env.tools=[{tmp_path}/mine.py:look]", f"env.rewards=[{tmp_path}/mine.py:one]")
    data = f"env.data={write_rows(tmp_path / 'rows.jsonl')}"
    settings = ["experiment=base", *SMALL_BASE, "mode=eval", "env=dataset", data, *hooks]
    for seconds, is_done in ((60, False), (60, True), (300, False)):
        limit = f"rollout.env_timeout_seconds={seconds}"
        run(load_config([*settings, limit, f"run.dir={tmp_path / 'out'}"]))
        assert ("This evaluation is done" in capsys.readouterr().out) == is_done


def test_a_collection_says_when_its_models_weights_have_changed(tmp_path, warm_model, capsys):
    model = shutil.copytree(warm_model, tmp_path / "model")
    settings = ("mode=collect", f"model.path={model}", "run.steps=1", "rollout.max_reply_tokens=2")
    for _ in range(2):
        train(tmp_path / "out", *settings)
    assert "changed" not in capsys.readouterr().err
    (model / "model.safetensors").write_bytes(b"other weights")
    train(tmp_path / "out", *settings)
    assert f"the model {model} changed" in capsys.readouterr().err


def test_a_change_in_the_data_folder_of_a_mixs_task_is_evaluated_again(tmp_path, capsys):
    (tmp_path / "env.py").write_text(
        "from tests.toy_envs import Taught\n"
        "class Mine(Taught):\n    def __init__(self, data): super().__init__()\n"
    )
    (data := tmp_path / "data").mkdir()
    task = ("env=custom", f"env_args.id={tmp_path}/env.py:Mine", f"env_args.data={data}")
    own = ("mode=eval", "eval.agent=teacher", f"run.dir={tmp_path / 'out'}")
    config = load_config(small_settings(*own, *(f"tasks.a.{key}" for key in task)))
    for text, is_done in (("a", False), ("a", True), ("bb", False)):
        if not is_done:
            (data / "file").write_text(text)
        run(config)
        assert ("evaluation is done" in capsys.readouterr().out) == is_done
