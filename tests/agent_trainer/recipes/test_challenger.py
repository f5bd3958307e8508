"""The model sets its own problems."""

import asyncio
import itertools
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_trainer import cli
from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.data.problems import Problems
from agent_trainer.errors import UserError
from agent_trainer.recipes.challenger.source import Challenger, difficulty_reward
from envs.coding.challenge import CodeChallenge
from envs.sokoban import Board, generate
from envs.sokoban.challenge import SokobanChallenge
from envs.workspace import WorkspaceEnv
from tests.helpers import differing, episode, jsonl, small_settings, train, wait
from tests.scripted import script_runs

CONFIG = load_config(["experiment=challenger"]).challenger
SOKOBAN = ("experiment=challenger", "env.size=5")
SANDBOXED = (
    "model=tiny",
    "rollout.max_reply_tokens=400",
    "rollout.max_context_tokens=4096",
    "env.seconds=60",
)
needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


def outcomes(folder, step=1):
    row = jsonl(folder / "metrics.jsonl")[step]
    return {name.removeprefix("outcomes/"): n for name, n in row.items() if "outcomes/" in name}


def judged(answer, **arguments):
    challenge = SokobanChallenge(**arguments)
    challenge.reset(seed=0)
    info = challenge.step(answer.replace("/", "\n"))[4]
    return info.get("rejection") or info["task"]


def test_the_difficulty_reward_for_each_number_of_passes():
    rewards = [difficulty_reward(passes / 8, CONFIG) for passes in range(9)]
    assert rewards == pytest.approx(
        [0, 0.969, 0.986, 0.844, 0.607, 0.367, 0.186, 0.08, 0.029], abs=5e-4
    )


@pytest.mark.parametrize(
    ("level", "reason"),
    [
        ("a level", "malformed"),
        ("#####/#PXO_/#___#/#___#/#####", "malformed"),
        ("#####/#PXO#/#####", "wrong_size"),
        ("#####/#PXO#/#_XO#/#___#/#####", "wrong_size"),
        ("#####/#PXO#/#####/#___#/#####", "walled_off"),
        ("#####/#P√_#/#___#/#___#/#####", "too_short"),
        ("#####/#X_O#/#_P_#/#___#/#####", "unsolvable"),
    ],
)
def test_each_fault_of_a_level_has_its_name(level, reason):
    assert judged(level) == reason


@given(st.integers(0, 10**6), st.sampled_from([5, 6]))
def test_an_evaluation_board_is_never_accepted_and_a_training_board_is(seed, size):
    held_out, other = (
        "/".join(generate(seed, size, 1, (4, 8), s).rows()) for s in ("eval", "train")
    )
    assert judged(held_out, size=size) == "held_out" and judged(other, size=size)["id"] == other


def test_the_levels_of_a_file_are_held_out_wherever_the_player_starts(tmp_path):
    (levels := tmp_path / "levels.xsb").write_text("#####\n#@$.#\n#   #\n#   #\n#####\n")
    assert judged("#####/#_XO#/#___#/#P__#/#####", levels=str(levels)) == "held_out"


@given(st.text("#_OX√PS \n", max_size=40) | st.text())
def test_no_text_breaks_the_parsers(text):
    assert judged(text)
    code = CodeChallenge()
    info = code.step(f"<statement>s</statement><solution>{text}</solution><checks>{text}</checks>")[
        4
    ]
    assert info == {"rejection": "malformed"}


def test_attempts_start_while_other_proposals_run_and_a_cancelled_group_leaves_the_bank_alone():
    async def main():
        attempted, never = asyncio.Event(), asyncio.Event()

        async def propose(problem, seeds):
            [name] = seeds
            if name == "0-1":
                await attempted.wait()
            return [episode(name, [0], last_info={"task": {"id": name[-1]}})]

        async def solve(problem, seeds):
            attempted.set()
            if "0-1-0" in seeds:
                await never.wait()
            return [episode(name, [0], success=name.endswith("0")) for name in seeds]

        async def open_variant(*_, **limits):
            return SimpleNamespace(play=propose, problems=Problems(None, 0, 0))

        sizes = ("challenger.proposals_per_group=2", "rollout.episodes_per_group=2")
        config = load_config(["experiment=challenger", *sizes])
        known = {"config": config, "settings": config.mix["sokoban"], "limits": config.rollout}
        task = SimpleNamespace(**known, prefix="", seed=0, play=solve, open_variant=open_variant)
        await (source := Challenger(task)).prepare()
        first = asyncio.create_task(source.group(0))
        await attempted.wait()
        first.cancel()
        await asyncio.wait([first])
        assert not source.bank
        await source.group(1)
        return await source.group(1), await source.group(2)

    new, again = wait(main())
    assert [one.outcome for one in new.episodes + again.episodes] == ["in_band"] * 2 + [
        "duplicate"
    ] * 2


@pytest.mark.slow
def test_both_roles_train_in_one_step_and_the_bank_outlasts_a_restart(tmp_path, capsys):
    own = (*SOKOBAN, "warm_start.episodes_per_step=8", "warm_start.steps=150", "warm_start.lr=1e-2")
    own += (
        "run.deterministic=true",
        "rollout.groups_per_step=6",
        "run.eval_every=2",
        "run.save_every=2",
    )
    whole = train(tmp_path / "whole", *own, "run.steps=0")
    parts = shutil.copytree(whole, tmp_path / "parts")
    train(whole, *own, "run.steps=4")
    for steps in (2, 4):
        train(parts, *own, f"run.steps={steps}")
    assert differing(whole, parts) == []
    rows = [row for step in range(1, 5) for row in jsonl(whole / "traj" / f"{step}.jsonl")]
    assert {row["task"] for row in rows if row["advantage"]} == {"proposer", "solver"}
    proposals = {row["episode_id"]: row for row in rows if row["task"] == "proposer"}
    assert len(proposals) == 4 * 6 * 8 and all(row["kept"] for row in proposals.values())
    bank = jsonl(whole / "bank.jsonl")
    assert len({task["id"] for task in bank}) == len(bank) > 8
    assert {task["format_version"] for task in bank} == {1}
    for task in bank:
        attempts = [r for r in rows if r["group_id"] == task["proposal"] and r["turn"] == 0]
        assert attempts[0]["info"]["board"] == Board.parse(task["board"]).rows()
        assert task["pass_rate"] == sum(row["success"] for row in attempts) / 4
        assert {row["kept"] for row in attempts} == {0 < task["pass_rate"] < 1}
        assert proposals[task["proposal"]]["score"] == difficulty_reward(task["pass_rate"], CONFIG)
    assert Counter(r["outcome"] for r in proposals.values() if r["step"] == 4) == outcomes(whole, 4)
    assert jsonl(whole / "metrics.jsonl")[4]["sampler/logprob_max_diff"] < 1e-3


def test_a_check_shows_the_prompts_of_both_roles(tmp_path, capsys):
    assert cli.main(small_settings(*SOKOBAN, "mode=check", f"run.dir={tmp_path}")) == 0
    assert "prompt 1 of sokoban/proposer" in capsys.readouterr().out


def code_task(name, solution, checks="f(1)\nf(2)"):
    parts = {"statement": f"Task {name}.", "solution": f"\n{solution}\n", "checks": checks}
    return f"<answer>{''.join(f'<{tag}>{text}</{tag}>' for tag, text in parts.items())}</answer>"


@pytest.mark.slow
@needs_sandbox
def test_code_proposals_meet_each_outcome_in_the_real_sandbox(tmp_path, monkeypatch):
    right = "def f(n): return n + 1"
    proposals = iter(
        [
            *(code_task(name, right) for name in ("some", "  SOME", "all", "none")),
            "No tags.",
            code_task("syntax", "def f(n) return"),
            code_task("raises", "def f(n): return 1 / (n - 1)"),
            code_task("random", "import os\ndef f(n): return os.urandom(8)"),
            code_task("object", "def f(n): return object()"),
            code_task("same", "def f(n): return 7"),
            code_task("unused", right, "f(1)\n2 + 3"),
        ]
    )
    turns = itertools.count()

    def reply(prompt, seed):
        if "Set a problem" in prompt:
            return next(proposals)
        solves = "Task all" in prompt or ("some." in prompt.lower() and next(turns) % 2)
        return f"<answer>{right if solves else 'f = abs'}</answer>"

    script_runs(monkeypatch, reply)
    sizes = (
        "challenger.proposals_per_group=11",
        "rollout.episodes_per_group=2",
        "rollout.max_turns=1",
    )
    own = (
        "experiment=challenger_code",
        *SANDBOXED,
        *sizes,
        "rollout.groups_per_step=1",
        "run.steps=1",
    )
    folder = run(load_config(small_settings(*own, f"run.dir={tmp_path}")))
    assert outcomes(folder) == {
        **dict.fromkeys(["in_band", "duplicate", "too_easy", "too_hard", "values_not_literal"], 1),
        **dict.fromkeys(["malformed", "solution_fails", "constant_passes"], 2),
    }
    assert all("assert (f(2)) == 3" in task["test"] for task in jsonl(folder / "bank.jsonl"))
    trained = {row["task"] for row in jsonl(folder / "traj" / "1.jsonl") if row["advantage"]}
    assert trained == {"proposer", "solver"}
    assert (
        cli.main(
            small_settings("env=code", f"env.data={folder}/bank.jsonl", *SANDBOXED, "mode=check")
        )
        == 0
    )


@pytest.mark.slow
@needs_sandbox
def test_workspace_proposals_meet_each_outcome_in_the_real_sandbox(tmp_path, monkeypatch):
    build, check = "mkdir a && echo 7 > a/b", "test -d a\ngrep -q 7 a/b"
    scripts = [
        *([build, "done", check, f"Task {name}."] for name in ("some", "some", "all", "none")),
        ["touch other", "done", "test -d a\ntrue", "Its check fails, and not in the last line."],
        [build, "done", "true", "Anything passes."],
        ["ls"] * 4,
    ]
    firsts, turns = itertools.count(), itertools.count()

    def reply(prompt, seed):
        turn = prompt.count("<|assistant|>") - 1
        if "Build something" in prompt:
            n = int(prompt.partition("<think>")[2][0]) if turn else next(firsts)
            return f"<think>{n}</think><answer>{scripts[n][turn]}</answer>"
        solves = not turn and ("Task all" in prompt or ("Task some" in prompt and next(turns) % 2))
        return f"<answer>{build if solves else 'done'}</answer>"

    script_runs(monkeypatch, reply)
    sizes = (
        "challenger.proposals_per_group=7",
        "challenger.max_turns=4",
        "rollout.episodes_per_group=2",
    )
    own = ("experiment=challenger_workspace", *SANDBOXED, *sizes, "rollout.groups_per_step=1")
    folder = run(load_config(small_settings(*own, "run.steps=1", f"run.dir={tmp_path}")))
    assert outcomes(folder) == dict.fromkeys(
        [
            "in_band",
            "duplicate",
            "too_easy",
            "too_hard",
            "check_fails",
            "empty_folder_passes",
            "unfinished",
        ],
        1,
    )
    assert len(WorkspaceEnv(str(folder / "bank.jsonl")).problems()) == 3


def test_a_kind_of_ones_own_works_in_a_mix_and_a_broken_solver_is_no_score(tmp_path, monkeypatch):
    (file := tmp_path / "kind.py").write_text(
        "from envs.challenge import Challenge\n"
        "class Mine(Challenge):\n"
        "    def __init__(self, **arguments): super().__init__('question')\n"
        "    def prompt(self): return 'Set one.'\n"
        "    parse = validate = lambda self, answer: answer\n"
        "    def problem(self, text): return {'id': text, 'board': 'not a board'}\n"
    )
    script_runs(monkeypatch, lambda prompt, seed: f"<think></think><answer>{seed}</answer>")
    keys = [f"challenger.{key}={value}" for key, value in CONFIG.model_dump(mode="json").items()]
    keys += [f"challenger.kind={file}:Mine", "challenger.task=boxes", "run.steps=1"]
    mix = ("tasks.boxes.env=sokoban_brief", "tasks.arms.env=bandit", f"run.dir={tmp_path}/run")
    folder = run(load_config(small_settings(*keys, *mix)))
    rows = [row for row in jsonl(folder / "traj" / "1.jsonl") if row["task"] == "boxes/proposer"]
    assert rows and all(
        row["score"] is None and "every attempt failed" in row["error"] for row in rows
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("challenger.proposals_per_group=1", "group of one"),
        ("challenger.pass_band=[1,0]", "low, high"),
        ("challenger.task=other", "local task"),
        ("challenger.kind=chess", "sokoban, code, workspace"),
        ("challenger.kind=code", "cannot play: use env=code"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        run(load_config(["experiment=challenger", "mode=check", f"run.dir={tmp_path}", override]))


@pytest.mark.parametrize("part", ["validation", "test"])
def test_under_the_three_way_split_both_held_out_parts_are_refused(part):
    held_out, other = ("/".join(generate(1, 6, 1, (4, 8), s).rows()) for s in (part, "study"))
    assert judged(held_out, size=6, held_out="validation") == "held_out"
    assert judged(other, size=6, held_out="validation")["id"] == other
