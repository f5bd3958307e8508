"""Runs that 0.2.0 stored are found by their commands, resumed and analysed."""

import json
import shutil
from pathlib import Path

import agent_trainer as at
from agent_trainer.client import Swarm
from tests.black_box.support import FIXTURES, analyse, episodes, gateway, records, trainer
from tests.black_box_0_2.stored import COMMANDS


def plant(name):
    """Copies a stored run to where its command looks for it."""
    [stored] = (FIXTURES / "release_0_2").glob(f"{name}-*")
    shutil.rmtree("runs", ignore_errors=True)
    return shutil.copytree(stored, Path("runs", stored.name))


def go_on(name):
    folder = plant(name)
    before = records(folder)
    trainer(COMMANDS[name], "run.steps=2")
    assert list(Path("runs").glob(f"{name}-*")) == [folder]
    assert before and before.items() < records(folder).items()
    return at.open_run(folder)


def test_a_dataset_goes_on_with_its_sources_state():
    run = go_on("rows")
    assert [row["source/groups"] for row in run.metrics[1:]] == [2, 4]
    assert "Say:" in analyse("show", run.path)


def test_an_evaluation_is_warned_by_the_stored_training_rows(capsys):
    def warnings(name):
        capsys.readouterr()
        settings = f"mode=eval model.path={folder} env.eval_data=rows.jsonl run.dir={name}"
        trainer(COMMANDS["rows"], settings)
        return set(capsys.readouterr().err.splitlines())

    folder = plant("rows")
    knowing = warnings("first")
    (folder / "trained_rows.json").unlink()
    assert knowing - warnings("second")


def test_a_forked_run_goes_on_and_keeps_its_replay():
    run = go_on("forks")
    assert any(row["shared"] for row in run.turns(step=2))
    [file] = (run.path / "replays").iterdir()
    analyse("report", run.path)
    replay = json.loads(file.read_text())
    assert '"lost_at"' in (run.path / "report.html").read_text()
    again = at.replay(run, replay["episode"], "cluster=inline", "replay.continuations=2")
    assert (again.lost_at, again.checksum) == (replay["lost_at"], replay["checksum"])


def test_a_killed_swarm_trains_what_its_journal_held():
    folder = plant("swarm")
    with gateway(COMMANDS["swarm"], cwd=".") as served:

        def play(problem, episode):
            served.chat(episode, problem)
            return 1.0

        served.patiently(lambda: Swarm(served.url).train(play, ["half"], workers=1))
        assert served.exit_status() == 0
    played = episodes(at.open_run(folder).turns(step=1))
    scores = sorted((episode[0]["problem_id"], episode[0]["score"]) for episode in played)
    assert scores == [("half", 0.5), ("half", 1), ("whole", 0.25), ("whole", 0.75)]
