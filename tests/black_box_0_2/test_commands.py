"""The new algorithms, replay, games and tasksets, and the new subcommands on their runs."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import torch
from transformers import AutoModelForCausalLM

import agent_trainer as at
from tests.black_box.support import (
    PATIENCE_SECONDS,
    analyse,
    assert_holds,
    child_environment,
    episodes,
    status,
    trainer,
)
from tests.black_box_0_2 import mine
from tests.black_box_0_2.support import command, free_port

DOOR = "env=custom env.id=mine.py:Door env.pay=2 rollout.reply_format=raw"


@pytest.fixture(scope="module")
def forked():
    forks = "algo=forked forked_rollouts.last_turn=1 forked_rollouts.branches=2"
    saving = "run.dir=runs/door model.lora.rank=2 optim.lr=0.01 log.token_ids=true"
    trainer(command(f"{DOOR} {forks} {saving}"))
    return at.open_run("runs/door")


def test_a_raw_reply_reaches_the_environment_whole(forked):
    for row in forked.turns():
        assert row["sent_action"] == row["output"]
        assert row["reward"] == pytest.approx(2 * mine.luck(row["output"]))
        assert row["failure_cause"] == ("wrong word" if row["turn"] == 1 else None)
        assert row["turn"] or row["reset_seed"] == row["info"]["seed"]


def test_a_branch_shares_its_parents_turns_and_is_compared_with_its_siblings(forked):
    played = {episode[0]["episode_id"]: episode for episode in episodes(forked.turns())}
    roots = [name for name, episode in played.items() if episode[0]["parent_id"] is None]
    assert len(roots) == forked.metrics[1]["train/episodes"] == 4
    for root in roots:
        branches = [episode for episode in played.values() if episode[0]["parent_id"] == root]
        assert [[row["shared"] for row in one] for one in branches] == [[True, False, False]] * 2
        assert {one[0]["output"] for one in branches} == {played[root][0]["output"]}
        siblings = [episode[1] for episode in (played[root], *branches)]
        siblings.sort(key=lambda row: row["score"])
        assert siblings[0]["advantage"] < 0 < siblings[-1]["advantage"]


def test_a_replay_finds_the_turn_that_lost_and_the_effect_of_a_change(forked):
    name = forked.turns(evaluation=True)[0]["episode_id"]
    settings = "cluster=inline sampler=native model.device=cpu replay.continuations=2"
    change = "replay.temperature=0.5 replay.turn=1 replay.reply=open"
    found = at.replay(forked, name, *settings.split(), *change.split())
    assert (found.episode, found.kind, found.step) == (name, "evaluation", 1)
    assert [chance.success for chance in found.before] == [1, 1, 0]
    assert [chance.success for chance in found.after] == [1, 0, 0]
    assert (found.lost_at, found.temperature, found.before[0].failed) == (1, 0.5, 0)
    assert found.before[0].low == pytest.approx(0.025**0.5) and found.before[0].high == 1
    made = found.change
    assert (made.turn, made.changed.success, made.unchanged.success) == (1, 1, 0)
    assert made.low < made.difference == 1
    [file] = (forked.path / "replays").glob("*.json")
    wanted = {"episode": name, "lost_at": 1, "change": {"difference": 1}}
    assert_holds(json.loads(file.read_text()), wanted)


def test_failures_counts_the_causes(forked):
    flags = "--steps 1 --every 1 --examples 1 --json"
    [count] = json.loads(analyse("failures", forked.path / "traj", flags))
    causes = {"wrong word": {"count": 4, "examples": [{"turn": 1}]}}
    assert_holds(count, {"step": 1, "episodes": 4, "lost": 4, "failed": 0, "causes": causes})
    [example] = count["causes"]["wrong word"]["examples"]
    assert example["episode"] in {row["episode_id"] for row in forked.turns()}
    assert "wrong word" in analyse("failures", forked.path)


def test_show_prints_an_episode(forked):
    row = forked.turns()[0]
    assert row["episode_id"] in analyse("show", forked.path, row["episode_id"])
    assert "wrong word" in analyse("show", forked.path, "--count 1")


def test_serve_gives_the_report_until_it_is_stopped(forked):
    port, page = free_port(), None
    arguments = [sys.executable, "-m", "analysis", "serve", forked.path, "--port", str(port)]
    with subprocess.Popen(arguments, env=child_environment()) as server:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while page is None:
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
                with suppress(httpx.TransportError):
                    page = httpx.get(f"http://127.0.0.1:{port}/", trust_env=False, verify=False)
        finally:
            server.terminate()
    assert page.is_success and "<html" in page.text


def test_merge_makes_one_model_of_an_adapter(forked):
    assert forked.model_path.name == "adapter" and (forked.path / "base").is_dir()
    trainer("merge", forked.path, "merged")
    trainer("merge", forked.model_path, "half --dtype bfloat16")
    row = forked.turns()[0]
    ids = torch.tensor([row["input_ids"]])
    merged, adapted, start = (
        AutoModelForCausalLM.from_pretrained(folder)(ids).logits
        for folder in ("merged", forked.model_path, forked.path / "base")
    )
    assert torch.allclose(merged, adapted, atol=1e-4)
    assert not torch.allclose(merged, start, atol=1e-4)
    assert AutoModelForCausalLM.from_pretrained("half", dtype="auto").dtype == torch.bfloat16
    assert status("merge", forked.path, "merged") == 1


def test_a_teacher_gives_each_token_its_advantage(forked):
    teacher = f"algo=distill algo.teacher.path={forked.path}/base algo.teacher.weight=2"
    sizes = "rollout.episodes_per_group=1 run.eval_every=0 run.seed=1 log.token_ids=true"
    trainer(command(f"{DOOR} {teacher} {sizes} run.dir=student"))
    student, model = at.open_run("student"), AutoModelForCausalLM.from_pretrained("runs/door/base")
    gaps = []
    for row in student.turns():
        ids = torch.tensor(row["input_ids"] + row["output_ids"])
        logprobs = model(ids[None]).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        gap = logprobs[-len(row["output_ids"]) :] - torch.tensor(row["logprobs"])
        assert row["advantage"] == pytest.approx(2 * gap.mean().item(), abs=1e-3)
        gaps += gap.tolist()
    wanted = pytest.approx(-sum(gaps) / len(gaps), abs=1e-3)
    assert student.metrics[-1]["advantage/reverse_kl"] == wanted


def test_a_game_is_played_against_a_function_from_each_seat():
    game = "env=game env.id=mine.py:Duel rollout.reply_format=raw run.dir=duel"
    opponents = "rollout.opponent=mine.py:master rollout.eval_opponents=[random]"
    trainer(command(f"{game} {opponents}"))
    run = at.open_run("duel")
    seats = sorted((*row["opponents"].items(), row["score"]) for row in run.turns())
    assert seats == [((seat, "mine.py:master"), -1) for seat in ["first"] * 2 + ["second"] * 2]
    results = {"win": 0, "draw": 0, "loss": 1, "unfinished": 0}
    wanted = {f"eval/vs_random/second/{name}": share for name, share in results.items()}
    assert_holds(run.metrics[1], wanted | {"train/opponent_invalid_share": 0})


def test_a_taskset_brings_its_rows_and_its_rollout(forked):
    taskset = "env=custom env.made_by=mine.py:Quiz env.id=Riddle env.pay=3"
    placement = "cluster=inline sampler=native model.device=cpu rollout.max_reply_tokens=2"
    overrides = f"{taskset} {placement} log.report=false".split()
    result = asyncio.run(at.evaluate_async(*overrides, model=forked))
    [row] = result.turns()
    assert "Riddle at last?" in row["input"]
    assert_holds(result.metrics[0], {"eval/score": 3, "eval/success": 1})


@pytest.mark.parametrize(
    ("kind", "entry"),
    {
        "experiments": "experiment=base",
        "environments": "env=dataset",
        "algorithms": "algo=forked",
        "models": "model=qwen3_4b",
        "samplers": "sampler=auto",
        "clusters": "cluster=inline",
        "metrics": "share_of_peak",
        "runs": "door",
        "runs runs/door": "door",
    }.items(),
)
def test_list_names_what_there_is(kind, entry, forked):
    assert entry in trainer("list", kind)


def test_explain_knows_keys_sections_presets_and_metrics():
    for name in ("replay.turn", "diagnostics", "algo=forked", "train/reward/mine"):
        assert name in trainer("explain", name)
    assert status("explain nothing.at.all") == 1


def test_slurm_writes_the_scripts_and_keeps_an_edit():
    trainer("slurm")
    names = {"train.sbatch", "eval.sbatch", "multinode.sbatch"}
    assert names <= {path.name for path in Path("slurm").iterdir()}
    trainer("slurm jobs")
    (script := Path("jobs/train.sbatch")).write_text("Edited.")
    assert status("slurm jobs") == 1 and script.read_text() == "Edited."
    trainer("slurm jobs --force")
    assert sys.executable in script.read_text()


def test_the_version_and_the_flags_of_gpu_check(capsys):
    for arguments in ("--version", "gpu-check --help"):
        with suppress(SystemExit):
            status(arguments)
    printed = capsys.readouterr().out
    assert all(
        one in printed for one in (at.__version__, "--out", "--scratch", "--minutes", "--only")
    )
