import gzip
import json

from analysis import cli
from analysis.merge import Merger
from tests.helpers import jsonl


def collection(folder, **files):
    (folder / "traj").mkdir(parents=True)
    for name, rows in files.items():
        path = folder / ("traj/1.jsonl" if name == "traj" else f"{name}.jsonl")
        path.write_text("".join(r if isinstance(r, str) else json.dumps(r) + "\n" for r in rows))
    return str(folder)


def winner(name, gain):
    return {"id": name, "gain": gain, "messages": []}


def turn(group, output):
    return {"group_id": group, "episode_id": f"{group}-0", "turn": 0, "output": output}


def test_conflicts_and_bad_lines_are_reported_and_the_rest_is_kept(tmp_path, capsys):
    candidate = {"id": "a", "run": "r", "index": 0}
    one = collection(
        tmp_path / "one",
        winners=[winner("a", 0.5), "not json\n", winner(7, 1), {"id": "c"}],
        candidates=[candidate],
        log=[{"id": "a"}],
        traj=[turn("10", "same"), turn("2", "mine")],
    )
    two = collection(
        tmp_path / "two",
        winners=[winner("a", 0.75), winner("7", 0.25), '{"id": "cut'],
        candidates=[candidate, candidate | {"run": "s"}],
        log=[{"id": "a"}],
        traj=[turn("10", "same"), turn("2", "other")],
    )
    (tmp_path / "two" / "config.yaml").write_text(
        "format_version: 1\ncollect: {shards: 2, shard: 1}\nrun: {steps: 9}"
    )
    assert cli.main(["merge", one, two, one, "--out", str(out := tmp_path / "out")]) == 0
    assert [(row["id"], row["gain"]) for row in jsonl(out / "winners.jsonl")] == [
        (7, 1),
        ("a", 0.75),
    ]
    assert [row["run"] for row in jsonl(out / "candidates.jsonl")] == ["r", "s"]
    assert [row["source"] for row in jsonl(out / "log.jsonl")] == [one, two]
    assert [row["episode_id"] for row in jsonl(out / "traj" / "1.jsonl")] == [
        "2-0",
        "2-0@2",
        "10-0",
    ]
    said = capsys.readouterr().out
    assert "3 conflict(s), 3 bad line(s)" in said and "missing: shard 0 of 2" in said
    assert "two has 1 of 9 steps" in said
    assert "winners.jsonl, line 2 is not valid JSON" in (out / "merge_report.txt").read_text()


def test_nothing_is_overwritten_and_a_wrong_folder_is_named(tmp_path, capsys):
    one = collection(tmp_path / "one", log=[{"id": "a"}])
    assert cli.main(["merge", one, "--out", one]) == cli.main(["merge", str(tmp_path)]) == 1
    said = capsys.readouterr().err
    assert "is not empty" in said and "holds no collection" in said


def test_gzipped_steps_are_merged_like_plain_ones(tmp_path):
    row = b'{"episode_id": "0-0", "group_id": "0", "turn": 0, "output": "x"}\n'
    (tmp_path / "shard" / "traj").mkdir(parents=True)
    (tmp_path / "shard" / "traj" / "1.jsonl.gz").write_bytes(gzip.compress(row))
    Merger([tmp_path / "shard"]).write(tmp_path / "out")
    assert [row["output"] for row in jsonl(tmp_path / "out" / "traj" / "1.jsonl")] == ["x"]


def test_a_renamed_branch_follows_its_own_parent(tmp_path):
    def shard(name):
        branch = turn("0", name) | {"episode_id": "0-0.t1b0", "parent_id": "0-0"}
        return collection(tmp_path / name, traj=[turn("0", name) | {"parent_id": None}, branch])

    assert cli.main(["merge", shard("one"), shard("two"), "--out", str(tmp_path / "out")]) == 0
    rows = jsonl(tmp_path / "out" / "traj" / "1.jsonl")
    assert [row["parent_id"] for row in rows] == [None, "0-0", None, "0-0@2"]
