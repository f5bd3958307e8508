import errno
import fcntl
import json
from unittest.mock import Mock

import pytest

from agent_trainer.errors import UserError
from agent_trainer.store.checkpoints import Checkpoint, State, list_checkpoints, surplus
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from tests.helpers import toy_config, train, wait, weights
from tests.scripted import play


def rows_of(name, *overrides):
    group, _ = play(toy_config(name, *overrides))
    text = "".join(trajectory_lines(1, [group], TrainingNotes(), token_ids=True))
    return group.episodes[0].turns, [
        json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()
    ]


@pytest.mark.parametrize(
    ("history", "parents"), [("null", [None, 0, 1]), ("1", [None, 0, None]), ("0", [None] * 3)]
)
def test_rows_give_back_the_exact_prompts(history, parents):
    turns, rows = rows_of("Bare", f"rollout.history_turns={history}")
    assert [row["parent_turn"] for row in rows[:3]] == parents
    for turn, row in zip(turns, rows, strict=False):
        if (parent := row["parent_turn"]) is not None:
            for kind in ("", "_ids"):
                row["input" + kind] = (
                    rows[parent]["input" + kind]
                    + rows[parent]["output" + kind]
                    + row["input" + kind]
                )
        assert (row["input"], tuple(row["input_ids"])) == (turn.prompt, turn.prompt_ids)


def test_any_info_is_written_as_strict_json():
    row = rows_of("OddInfo")[1][1]
    assert row["success"] is True
    assert row["info"] == {
        "text": "a\u2028b",
        "array": [0, 1],
        "scalar": 0.5,
        "nan": None,
        "success": False,
        "3": [1],
    }


def test_pruning_keeps_the_last_the_best_and_the_permanent(tmp_path):
    states = [State(0, 50, {}, None, {})]
    states += [
        State(step, None, {}, 0.9 if step == 3 else 0.1, {}, step % 4 == 0) for step in range(12)
    ]
    for state in states:
        (folder := tmp_path / "checkpoints" / state.name).mkdir(parents=True)
        state.write(folder)
    dropped = [c.folder.name for c in surplus(list_checkpoints(tmp_path), keep_last=2)]
    assert dropped == ["warm_50", *(f"step_{step}" for step in (1, 2, 5, 6, 7, 9))]


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 99}', "upgrade"), ("{", "damaged")]
)
def test_a_checkpoint_that_cannot_be_read_says_why(tmp_path, text, message):
    (tmp_path / "state.json").write_text(text)
    with pytest.raises(UserError, match=message):
        Checkpoint.read(tmp_path)


def test_a_folder_that_fails_half_way_never_appears(tmp_path):
    folder = RunFolder(tmp_path)

    async def fail():
        async with folder.staging.folder(tmp_path / "step_1") as draft:
            (draft / "half").touch()
            raise OSError("disk full")

    with pytest.raises(OSError, match="full"), folder.locked():
        wait(fail())
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_rewinding_drops_later_steps_and_a_torn_line(tmp_path):
    folder = RunFolder(tmp_path)
    for step in (1, 2, 10):
        folder.append_metrics({"step": step})
        folder.write_turns("traj", step, ["{}\n"])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 1')
    folder.rewind(2)
    assert [row["step"] for row in folder.read_metrics()] == [1, 2]
    assert sorted(path.name for path in (tmp_path / "traj").iterdir()) == ["1.jsonl", "2.jsonl"]


def test_someone_elses_files_are_never_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true\n")
    with pytest.raises(UserError, match="not a run folder"), RunFolder(tmp_path).locked():
        pass
    assert (tmp_path / "config.yaml").read_text() == "mine: true\n"


def test_a_file_system_without_locks_only_warns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fcntl, "lockf", Mock(side_effect=OSError(errno.ENOSYS, "no locks")))
    assert weights(train(tmp_path, "run.steps=0"), 0)
    assert "cannot be locked" in capsys.readouterr().err
