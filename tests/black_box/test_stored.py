"""Run folders that the first release wrote are found by their old commands, and go on."""

import json
import shutil
from pathlib import Path

import pytest

from agent_trainer.client import RunFinished, Swarm
from tests.black_box.stored import COMMANDS
from tests.black_box.support import (
    FIXTURES,
    analyse,
    assert_holds,
    episodes,
    gateway,
    jsonl,
    metrics,
    records,
    rows,
    trainer,
)


def original(kind):
    formats = [FIXTURES / "format_1", FIXTURES / "format_1_sources"]
    [folder] = [folder for parent in formats for folder in parent.glob(f"{kind}-*")]
    return folder


def plant(kind):
    return shutil.copytree(original(kind), Path("runs", original(kind).name))


def supplies(kind, step):
    """Reads the stored file, whose layout cannot change."""
    file = original(kind) / "checkpoints" / f"step_{step}" / "buffer.json"
    return json.loads(file.read_text())["supplies"]


def assert_went_on(kind, folder, saved):
    """The steps up to `saved` are untouched, one more follows, and the analysis reads them all."""
    assert list(Path("runs").iterdir()) == [folder]
    old = original(kind)
    earlier = {name: text for name, text in records(old).items() if int(Path(name).stem) <= saved}
    assert earlier and all(records(folder)[name] == text for name, text in earlier.items())
    before = [row for row in jsonl(old / "metrics.jsonl") if row["step"] <= saved]
    *kept, new = jsonl(folder / "metrics.jsonl")
    assert kept == before and new["step"] == saved + 1
    assert not {name for name in before[-1] if "outcomes/" not in name} - set(new)
    seen = {row["episode_id"] for step in range(1, saved + 1) for row in rows(old, step)}
    assert not seen & {row["episode_id"] for row in rows(folder, saved + 1)}
    table = json.loads(analyse("map", folder, "--json"))
    scores = {n: pytest.approx(metrics(folder)[n]["train/score"]) for n in range(1, saved + 2)}
    assert {row["step"]: row["score"] for row in table} == scores
    analyse("report", folder)
    assert "<html" in (folder / "report.html").read_text(encoding="utf-8")


def problems(turns):
    return sorted({(row["task"], row["group_id"], row["problem_id"]) for row in turns})


@pytest.mark.parametrize("kind", ["ppo", "mix"])
def test_a_run_resumes_with_the_work_that_its_buffer_held(kind):
    folder = plant(kind)
    trainer(COMMANDS[kind], "run.steps=3")
    assert_went_on(kind, folder, 2)
    assert (folder / "checkpoints" / "step_3" / "critic").is_dir()
    # The first release had played this step too, so its problems and metric names are known.
    assert set(metrics(original(kind))[3]) <= set(metrics(folder)[3])
    for part in ("traj", "eval"):
        assert problems(rows(folder, 3, part)) == problems(rows(original(kind), 3, part))
    assert analyse("compare", folder) and Path("compare.png").exists()


def test_a_challenger_resumes_with_its_bank():
    folder = plant("challenger")
    trainer(COMMANDS["challenger"], "run.steps=3")
    assert_went_on("challenger", folder, 2)
    old, new = (jsonl(run / "bank.jsonl") for run in (original("challenger"), folder))
    bank = {task["id"]: task for task in new}
    assert old and len(bank) == len(new)
    assert_holds(bank, {t["id"]: {k: t[k] for k in ("number", "pass_rate")} for t in old})
    known = {str(task["number"]) for task in old}
    again = [row for row in rows(folder, 3) if row["task"] == "proposer" and row["action"] in known]
    assert {row["outcome"] for row in again} <= {"duplicate"}


def test_a_swarm_resumes_with_the_groups_that_were_waiting(tmp_path):
    folder, [supply] = plant("swarm"), supplies("swarm", 1).values()
    assert len(supply["finished"]) == len(supply["unfinished"]) == 1
    with gateway(COMMANDS["swarm"], cwd=tmp_path) as served:
        swarm = Swarm(served.url)

        def play(problem, episode):
            served.chat(episode, problem)
            episode.end(1.0, success=True)

        assert swarm.status()["global_step"] == 1
        served.patiently(lambda: swarm.train(play, ["half"], workers=1))
        with pytest.raises(RunFinished):
            swarm.episode("late")
        assert swarm.finished and served.exit_status() == 0
    assert_went_on("swarm", folder, 1)
    scores = sorted((e[0]["problem_id"], e[0]["score"], len(e)) for e in episodes(rows(folder, 2)))
    assert scores == [("half", 0.5, 2), ("half", 1, 1), ("whole", 0.25, 2), ("whole", 0.75, 2)]
    assert metrics(folder)[2]["train/grad_norm"] > 0


def test_a_collection_goes_on_and_is_merged():
    folder, ids = plant("collect"), (original("collect") / "finished_ids.txt").read_text()
    trainer(COMMANDS["collect"], "run.steps=3")
    assert_went_on("collect", folder, 2)
    now = (folder / "finished_ids.txt").read_text()
    assert now.startswith(ids) and len(now.split()) == 6
    analyse("merge", folder)
    assert len(rows(Path("merged"), 3)) == len(rows(folder, 3))


def test_the_collections_command_still_writes_the_same_rows():
    trainer(COMMANDS["collect"])
    folder = Path("runs", original("collect").name)
    for step in (1, 2):
        stored = rows(original("collect"), step)
        wanted = [{k: v for k, v in row.items() if k != "format_version"} for row in stored]
        assert_holds(rows(folder, step), wanted)


def test_a_stopped_evaluation_keeps_its_finished_episodes():
    folder = plant("eval")
    # The teacher would play them alike again, so a mark shows that the stored ones were used.
    progress = folder / "progress.jsonl"
    progress.write_text(progress.read_text().replace("PLAN:", "KEPT:"))
    trainer(COMMANDS["eval"])
    assert list(Path("runs").iterdir()) == [folder] and not progress.exists()
    marked = ["KEPT:" in episode[0]["output"] for episode in episodes(rows(folder, 0, "eval"))]
    assert sorted(marked) == [False, False, True, True]


def test_a_stopped_evaluation_is_finished_and_analysed():
    folder = plant("eval")
    trainer(COMMANDS["eval"])
    assert metrics(folder)[0]["eval/episodes"] == 4
    assert [row["exact_pct"] for row in json.loads(analyse("map", folder / "eval", "--json"))] == [
        100
    ]


def test_a_stored_checkpoint_is_evaluated_and_forked():
    folder = plant("ppo")
    trainer(COMMANDS["ppo"], f"mode=eval model.path={folder} run.dir=evaluated")
    trainer(COMMANDS["ppo"], f"run.fork_from={folder} optim.lr=1e-5 run.steps=3 run.dir=fork")
    assert metrics(Path("evaluated"))[0]["eval/episodes"] == 4
    assert problems(rows(Path("fork"), 3)) == problems(rows(folder, 3))
    assert records(folder) == records(original("ppo"))
