"""`mode=collect`."""

import json
from collections import Counter

import pytest

from agent_trainer.commands import collect as collection
from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.errors import UserError
from tests.gateways import served
from tests.helpers import jsonl, small_settings, train

COLLECT = ("mode=collect", "rollout.max_reply_tokens=4")


def files(folder):
    return {
        path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("traj/*")
    }


def test_it_writes_the_usual_files_and_never_writes_one_again(tmp_path):
    train(tmp_path, *COLLECT, "log.report=true")
    before = files(tmp_path)
    assert len(before) == 2 and (tmp_path / "report.html").exists()
    train(tmp_path, *COLLECT)
    train(tmp_path, *COLLECT, "run.steps=3")
    assert files(tmp_path).items() > before.items() and not (tmp_path / "checkpoints").exists()
    rows = [row for step in (1, 2, 3) for row in jsonl(tmp_path / "traj" / f"{step}.jsonl")]
    assert len({row["episode_id"] for row in rows}) == 36
    assert {(row["weight_version"], row["advantage"]) for row in rows} == {(0, None)}
    assert [row["train/episodes"] for row in jsonl(tmp_path / "metrics.jsonl")] == [12] * 3
    for other in ((*COLLECT, "run.seed=1"), ("mode=eval",), ()):
        with pytest.raises(UserError, match="collection"):
            train(tmp_path, *other)


def test_a_step_that_was_stored_is_not_played_again_after_a_kill(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(collection.Progress, "_place_files", lambda *_: 1 / 0)
        train(tmp_path, *COLLECT)
    stored = (tmp_path / ".step-1").stat().st_mtime_ns
    train(tmp_path, *COLLECT)
    assert files(tmp_path)["1.jsonl"][1] == stored and len(jsonl(tmp_path / "metrics.jsonl")) == 2


def test_a_trained_runs_model_collects_beside_it_and_the_teacher_can_too(tmp_path):
    run = train(tmp_path / "run", "run.steps=1")
    beside = train(run, "mode=collect", "run.steps=1")
    assert (
        beside.name.startswith("run-collect-") and "step_1" in (beside / "config.yaml").read_text()
    )
    taught = train(tmp_path / "taught", "mode=collect", "eval.agent=teacher")
    assert jsonl(taught / "metrics.jsonl")[0]["train/invalid_share"] == 0


def test_swarm_episodes_are_collected_and_none_is_stale(tmp_path):
    with served(tmp_path, "mode=collect") as gate:
        for problem, rewards in [
            ("part", [0]),
            ("a", [0, 1]),
            ("b", [0, 1]),
            ("c", [1, 1]),
            ("part", [1]),
        ]:
            gate.play(problem, rewards)
        assert sorted(row["problem_id"] for row in gate.rows(2)) == ["c", "c", "part", "part"]


def test_atropos_groups_are_collected_however_far_ahead_they_come(tmp_path):
    group = {"tokens": [[5, 6]] * 2, "masks": [[-100, 6]] * 2, "scores": [0, 1]}
    with served(tmp_path, "experiment=atropos", "mode=collect", "rollout.max_staleness=0") as gate:
        gate.http.post("/scored_data_list", json=[group] * 6)
        assert [len(gate.rows(step)) for step in (1, 2, 3)] == [4] * 3


def test_a_list_is_gone_through_once_without_the_ids_of_another_machine(tmp_path):
    data, ids = tmp_path / "problems.jsonl", tmp_path / "done elsewhere.txt"
    data.write_text("".join(f'{{"problem": "{n} + 1", "answer": {n + 1}}}\n' for n in range(8)))

    def collect(name, *overrides):
        own = ("env=maths", f"env.data={data}", f"run.dir={tmp_path / name}", "log.report=true")
        folder = run(load_config(small_settings(*COLLECT, *own, *overrides)))
        return (folder / "finished_ids.txt").read_text().split()

    first = collect("a", "run.steps=1")
    ids.write_text("\ufeff" + "\r\n\r\n".join(first))
    rest = collect("b", "run.steps=99", f"collect.skip_ids={ids}")
    assert len(first) == 3 and collect("a", "run.steps=99") == first + rest
    assert len({*first, *rest}) == 8 and len(files(tmp_path / "a")) == 3
    data.write_text(data.read_text() + '{"problem": "new", "answer": 1}')
    with pytest.raises(UserError, match=r"collect\.skip_ids"):
        collect("a")


def test_one_bad_problem_alone_in_its_batch_does_not_stop_a_shard(tmp_path):
    data = tmp_path / "problems.jsonl"
    rows = [{"problem": f"{n} + 1", "answer": n + 1 if n else "$$"} for n in range(12)]
    data.write_text("\n".join(map(json.dumps, rows)))
    own = (*COLLECT, "env=maths", f"env.data={data}", f"run.dir={tmp_path}/run", "run.steps=9")
    logs = [
        run(load_config(small_settings(*own, "collect.shards=4", f"collect.shard={n}")))
        / "log.jsonl"
        for n in range(4)
    ]
    outcomes = Counter(row["outcome"] for log in logs if log.exists() for row in jsonl(log))
    assert outcomes == {"played": 11, "failed": 1}


def test_oversampling_costs_a_collection_no_problem(tmp_path):
    listed = ["env=custom", "env.id=tests.toy_envs:Listed", "eval.agent=random", "run.eval_every=0"]
    own = ["rollout.groups_per_step=7", "rollout.oversampling=2", f"run.dir={tmp_path}"]
    run(load_config(small_settings(*listed, *COLLECT, *own)))
    assert len({row["problem_id"] for row in jsonl(tmp_path / "traj" / "1.jsonl")}) == 7
