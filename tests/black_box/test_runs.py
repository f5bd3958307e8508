"""A small run's folder, and what can be done with it: resume, fork, evaluate, collect, analyse."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.black_box.support import (
    TINY,
    analyse,
    assert_holds,
    composed,
    data,
    episodes,
    flat,
    jsonl,
    metrics,
    missing_metrics,
    prompts,
    python,
    records,
    rows,
    status,
    trainer,
)

pytestmark = pytest.mark.xdist_group("black_box_runs")

BOARDS = f"{TINY} env.solution_steps=[1,3] rollout.max_turns=2 rollout.max_reply_tokens=12"
SOKOBAN = (
    f"{BOARDS} warm_start.steps=40 warm_start.lr=2e-2 warm_start.episodes_per_step=4 "
    "rollout.episodes_per_group=4 eval.episodes=4 run.steps=2 run.save_every=1 run.eval_every=1 "
    "log.token_ids=true"
)
MODEL_FILE = "checkpoints/step_2/model/model.safetensors"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    trainer(SOKOBAN, f"run.dir={folder} log.report=true")
    return folder


@pytest.fixture
def copied(trained):
    return shutil.copytree(trained, Path("run"))


def test_the_folder_has_its_files(trained):
    steps = "traj/1.jsonl traj/2.jsonl eval/0.jsonl eval/1.jsonl eval/2.jsonl"
    names = f"config.yaml metrics.jsonl report.html reference checkpoints/step_0 {steps}".split()
    inside = "model reference optimizer state.json checksums.json buffer.json"
    names += [f"checkpoints/step_2/{name}" for name in inside.split()]
    assert not [name for name in names if not (trained / name).exists()]
    config = flat(yaml.safe_load((trained / "config.yaml").read_bytes()))
    assert_holds(config, composed(SOKOBAN, f"run.dir={trained} log.report=true"))
    state = json.loads((trained / "checkpoints/step_2/state.json").read_text())
    assert state["step"] == 2 and min(state["format_version"], config["format_version"]) >= 1


def test_the_rows_have_their_fields_and_add_up(trained):
    turns = rows(trained, 2)
    fields = set(data("metrics")["row"].split())
    assert all(fields <= set(row) for row in turns + rows(trained, 2, "eval"))
    assert len(episodes(turns)) == 8 and len({row["group_id"] for row in turns}) == 2
    for episode in episodes(turns):
        assert [row["turn"] for row in episode] == list(range(len(episode)))
        for row in episode:
            assert_holds(row, {"step": 2, "task": "sokoban", "weight_version": 1, "kept": True})
            assert row["reward"] == pytest.approx(sum(row["reward_breakdown"].values()))
            assert row["score"] == pytest.approx(sum(turn["reward"] for turn in episode))
            assert {"board", "seen", "position", "view_radius", "state_key"} <= set(row["info"])
    assert not {row["episode_id"] for row in turns} & {r["episode_id"] for r in rows(trained, 1)}
    assert not {r["problem_id"] for r in turns} & {
        r["problem_id"] for r in rows(trained, 2, "eval")
    }


def test_the_checkpoint_loads_and_its_tokenizer_spells_the_rows(trained):
    folder = trained / "checkpoints" / "step_2" / "model"
    assert AutoModelForCausalLM.from_pretrained(folder).config.hidden_size == 16
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for row in rows(trained, 1):
        stop = "<|end|>" if row["finish_reason"] == "stop" else ""
        assert tokenizer.decode(row["output_ids"]) == row["output"] + stop
        assert len(row["logprobs"]) == len(row["output_ids"])
        assert row["turn"] or tokenizer.decode(row["input_ids"]) == row["input"]


def test_the_metrics_have_their_names_and_agree_with_the_rows(trained):
    steps = metrics(trained)
    assert list(steps) == [0, 1, 2]
    assert not missing_metrics("start", steps[0]) and not missing_metrics("step", steps[2])
    for prefix, kind in (("train", "traj"), ("eval", "eval")):
        played = [episode[0] for episode in episodes(rows(trained, 2, kind))]
        assert steps[2][f"{prefix}/episodes"] == len(played)
        for name in ("score", "success"):
            mean = sum(row[name] for row in played) / len(played)
            assert steps[2][f"{prefix}/{name}"] == pytest.approx(mean)
    assert (trained / MODEL_FILE).read_bytes() != (
        trained / "checkpoints/step_0/model/model.safetensors"
    ).read_bytes()


def test_a_run_that_lost_its_last_step_resumes_to_the_same_result(trained, copied):
    shutil.rmtree(copied / "checkpoints" / "step_2")
    trainer(SOKOBAN, "run.dir=run")
    assert records(copied) == records(trained)
    assert (copied / MODEL_FILE).read_bytes() == (trained / MODEL_FILE).read_bytes()
    assert [row["step"] for row in jsonl(copied / "metrics.jsonl")] == [0, 1, 2]


def test_a_finished_run_stays_as_it_is_until_it_is_extended(trained, copied):
    trainer(SOKOBAN, "run.dir=run")
    assert status(SOKOBAN, "run.dir=run run.steps=3 optim.lr=0.1") == 1
    assert (records(copied), metrics(copied)) == (records(trained), metrics(trained))
    trainer(SOKOBAN, "run.dir=run run.steps=3 learner.packing=rows")
    assert_holds(records(copied), records(trained))
    assert_holds(metrics(copied), metrics(trained) | {3: {"train/episodes": 8}})


def test_a_damaged_checkpoint_is_refused(trained, copied):
    weights = (copied / MODEL_FILE).read_bytes()
    (copied / MODEL_FILE).write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    assert status(SOKOBAN, "run.dir=run run.steps=3") == 1
    assert records(copied) == records(trained)


def test_a_fork_goes_on_counting_steps_from_the_same_place_in_the_data(trained):
    before = records(trained)
    trainer(SOKOBAN, f"run.fork_from={trained}/checkpoints/step_1 optim.lr=1e-5 run.dir=fork")
    fork = Path("fork")
    assert not (fork / "traj" / "1.jsonl").exists() and records(trained) == before
    for field in ("problem_id", "output"):
        assert [row[field] for row in rows(fork, 2)] == [row[field] for row in rows(trained, 2)]
    assert (fork / MODEL_FILE).read_bytes() != (trained / MODEL_FILE).read_bytes()


def test_an_evaluation_repeats_the_runs_own_in_a_folder_beside_it(trained, copied):
    trainer(SOKOBAN, "mode=eval run.dir=run")
    [folder] = Path().glob("run-eval-*")
    assert not missing_metrics("evaluation", metrics(folder)[0])
    for field in ("problem_id", "output", "score"):
        found, wanted = rows(folder, 0, "eval"), rows(trained, 2, "eval")
        assert [row[field] for row in found] == [row[field] for row in wanted]
    assert records(copied) == records(trained)


def test_shards_merge_to_the_whole_collection():
    collect = f"{BOARDS} mode=collect eval.agent=teacher rollout.groups_per_step=6"
    trainer(collect, "run.dir=whole")
    trainer("--multirun", collect, "collect.shards=2 collect.shard=0,1")
    whole, shards = Path("whole"), sorted(Path("runs").iterdir())
    assert not missing_metrics("collection", metrics(whole)[1])
    assert {row["outcome"] for row in jsonl(whole / "log.jsonl")} == {"played"}
    assert (whole / "collection.json").exists() and not (whole / "checkpoints").exists()
    assert len(shards) == 2 and all(rows(shard, 1) for shard in shards)
    analyse("merge", *shards, "--out merged")

    def played(folder):
        turns = sorted((r["episode_id"], r["turn"], r["output"]) for r in rows(folder, 1))
        return turns, set((folder / "finished_ids.txt").read_text().split())

    assert played(Path("merged")) == played(whole)


def test_a_sweep_gives_each_run_a_folder_and_they_are_compared(climber):
    climb = f"{TINY} env=custom env.id=user_envs.py:Climb model.path={climber} rollout.max_turns=2"
    trainer("-m", climb, "run.name=sweep algo=ppo,gigpo model.lora.rank=1")
    folders = {
        yaml.safe_load((folder / "config.yaml").read_bytes())["algo"]["advantage"]: folder
        for folder in Path("runs").glob("sweep-*")
    }
    assert set(folders) == {"gae", "gigpo"}
    assert not missing_metrics("ppo", metrics(folders["gae"])[1])
    saved = {path.name for path in (folders["gae"] / "checkpoints" / "step_1").iterdir()}
    assert {"critic", "critic_optimizer", "adapter"} <= saved
    assert analyse("compare", *folders.values(), "--out plot.png")
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_check_writes_no_run():
    assert "Climb ladder" in trainer(TINY, "mode=check env=custom env.id=user_envs.py:Climb")
    assert not Path("runs").exists()


def test_the_map_table_has_its_keys_in_every_form(trained):
    table = json.loads(analyse("map", trained, "--json"))
    assert [(row["step"], row["n"]) for row in table] == [
        (n, len(rows(trained, n))) for n in (1, 2)
    ]
    assert not missing_metrics("map", table[0])
    [line] = csv.DictReader(analyse("map", trained, "--csv --steps 2").splitlines())
    assert float(line["score"]) == pytest.approx(metrics(trained)[2]["train/score"], abs=1e-3)
    held_out = json.loads(analyse("map", trained / "eval", "--every 2 --json"))
    assert [row["step"] for row in held_out] == [0, 2]
    plain, detail = (
        analyse("map", trained),
        analyse("map", trained, "--episode_detail 1 --max_eps 1"),
    )
    assert "MAP%" in plain and "MAP%" in detail


def test_the_report_holds_the_episodes(trained):
    analyse("report", trained, "--out page.html --max_steps 2 --max_mb 1")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<html" in page and rows(trained, 2)[0]["problem_id"] in page


def test_zeroshot_plays_the_boards_of_a_run(trained, tmp_path):
    flags = "--n_episodes 2 --max_steps 1 --seed 1 --max_context_window 0 --output shot"
    command = ["-m", "analysis", "zeroshot", "--model", trained, "--like", trained, *flags.split()]
    done = python(*command, "log.report=false", "model.device=cpu", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    wanted = [prompts(episode)[:1] for episode in episodes(rows(trained, 2, "eval"))]
    assert [prompts(episode) for episode in episodes(rows(Path("shot"), 0, "eval"))] == wanted[:2]
