"""What the gateway has acknowledged is trained exactly once, whatever happens to the process."""

import json
import math
from contextlib import contextmanager

import pytest

from agent_trainer.errors import UserError
from agent_trainer.store import appender
from tests.agent_trainer.gateway.test_atropos import ATROPOS, sampled, send, written
from tests.gateways import OUTSIDE, Served, process, served, until
from tests.helpers import jsonl


@contextmanager
def killed_afterwards(gate):
    with process(*gate.arguments, log=gate.folder.with_suffix(".log")) as trainer:
        until(lambda: gate.healthy() or trainer.poll() is not None)
        yield


def trained(folder):
    return [row for file in sorted(folder.glob("traj/*.jsonl")) for row in jsonl(file)]


@pytest.mark.slow
def test_episodes_that_were_trained_after_the_checkpoint_are_trained_again(tmp_path):
    settings = ("run.save_every=2", "run.steps=4")
    gate = Served(tmp_path / "run", [*OUTSIDE, *settings])
    with killed_afterwards(gate):
        for problem in "abcdef":
            gate.play(problem, [0, 1])
        gate.metrics(3)
        gate.play("g", [0, 1])
        gate.play("h", [0])
        gate.say(last := gate.claim(episode_type="eval", evaluates_step=2))
        assert gate.end(last, "e", 1).json()["recorded"]
    lost = gate.rows(3)
    with served(gate.folder, *settings) as gate:
        again = gate.metrics(3)
        assert gate.end(last, "e", 1).json()["recorded"]  # As if the first answer had been lost.
        gate.play("h", [1])
        final = gate.metrics(4)
    rows = trained(gate.folder)
    assert sorted(row["problem_id"] for row in rows) == sorted("abcdefgh" * 2)
    assert len({row["episode_id"] for row in rows}) == 16 and all(row["kept"] for row in rows)
    assert jsonl(gate.folder / "set_aside" / "1" / "traj" / "3.jsonl") == lost
    assert [row["score"] for row in gate.rows(2, "eval")] == [1]
    assert (again["groups/recovered"], again["sampler/logprob_max_diff"]) == (4, None)
    # The lost weights of step 3 sampled these, and they are one update from those of step 2.
    assert [row["rewound_to"] for row in gate.rows(4)] == [2, 2, 2, None]
    assert final["staleness/max"] == 2 and final["mismatch/effective_share"] > 0


@pytest.mark.slow
def test_a_group_that_is_posted_again_counts_once_even_after_a_kill(tmp_path):
    settings = (ATROPOS, "run.save_every=10", "rollout.groups_per_step=3")
    gate = Served(tmp_path / "run", [*OUTSIDE, *settings])
    with killed_afterwards(gate):
        first, second = sampled(gate), sampled(gate)
        send(gate, first, first, second)
    with served(gate.folder, *settings) as gate:
        send(gate, second, third := written())
        assert gate.metrics(1)["gateway/repeated_groups"] == 1
    replies = [tokens[5:] for group in (first, second, third) for tokens in group["tokens"]]
    assert [row["output_ids"] for row in trained(gate.folder)] == replies


def test_a_group_that_was_sampled_twice_is_no_repeat(tmp_path):
    with served(tmp_path, ATROPOS) as gate:
        for _ in range(2):
            send(gate, sampled(gate, seed=1))
        rows = gate.rows(1)
    assert [row["output_ids"] for row in rows[:2]] == [row["output_ids"] for row in rows[2:]]


def test_nan_is_accepted_where_nothing_is_trained_and_reported_elsewhere(tmp_path, capsys):
    def post(logprobs):
        body = json.dumps(written(inference_logprobs=[logprobs] * 2))
        return gate.http.post("/scored_data", content=body).status_code

    with served(tmp_path, ATROPOS, "rollout.groups_per_step=1") as gate:
        assert [post([1.0] * 5 + [-1.0, math.nan]) for _ in range(2)] == [400, 400]
        assert gate.http.post("/scored_data", content=b"{").status_code == 400
        assert post([math.nan] * 4 + [None, -1.0, -2.0]) == 200
        assert gate.metrics(1)["gateway/refused_groups"] == 3
    assert capsys.readouterr().err.count("not a finite number at a trained token") == 1


def test_nothing_is_acknowledged_that_could_not_be_written(tmp_path, monkeypatch):
    def full(lines):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(appender, "_write", full)
    with pytest.raises((OSError, UserError), match="No space"), served(tmp_path) as gate:
        gate.say(claim := gate.claim())
        assert gate.end(claim).status_code == 503
        gate.ended.exception()


def test_a_torn_last_record_is_cut_off_and_other_damage_is_named(tmp_path):
    with served(tmp_path) as gate:
        gate.play("a", [0, 1])
    [file] = tmp_path.glob("journal/task-swarm/*.jsonl")
    whole = file.read_bytes()
    file.write_bytes(whole + whole[:40])
    with served(tmp_path) as gate:
        assert gate.pool()["completed_episodes"] == 2
    file.write_bytes(whole[:40] + b"\n" + whole)
    with pytest.raises(UserError, match="line 1 is damaged"), served(tmp_path) as gate:
        gate.ended.exception()
