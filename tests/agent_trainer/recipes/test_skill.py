"""Hints for a frozen executor: training, distillation, evaluation and collection."""

import json
import os
import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import agent_trainer as at
from agent_trainer import cli
from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.data.shards import shard_of
from agent_trainer.errors import UserError
from agent_trainer.recipes.skill.tutor import instructions, parse_skill
from agent_trainer.sampler.local import LocalEngine
from analysis import cli as analysis
from envs.animals import _ANIMALS, AnimalsEnv
from tests.helpers import MAIN, ROOT, ROWS, jsonl, small_settings
from tests.scripted import script_runs

ANIMALS = _ANIMALS.split()
SKILL = ("experiment=skill", "model=tiny", "optim.lr=1e-3", "skill.executor.temperature=1.0")


def arms(prompt):
    return prompt.rpartition("Pull one arm: ")[2].partition(".")[0].split(" or ")


@pytest.fixture(scope="module")
def api():
    """An executor that follows a hint, or takes the first arm; after a stray answer the last."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            text = body["messages"][-1]["content"]
            hinted = [arm for arm in arms(text) if arm in text.partition("Hint:")[2]]
            guess = arms(text)[-("Hint: <answer>" in text)]
            reply = f"<answer>{[*hinted, guess][0]}</answer>"
            reply = "<think>hm</think>It was no animal." if body["model"] == "wise" else reply
            self.send_response(401 if body["model"] == "locked" else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 512

    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    yield [
        f"skill.{role}.{key}"
        for role in ("executor", "teacher")
        for key in ("backend=api", f"base_url={url}")
    ]
    server.shutdown()


@pytest.fixture(scope="module")
def writer(tmp_path_factory, api):
    """A tiny model that mostly writes a skill, naming some arm."""
    own = (
        "warm_start.steps=60",
        "warm_start.lr=1e-2",
        "warm_start.episodes_per_step=8",
        "run.steps=0",
    )
    return go(tmp_path_factory.mktemp("writer"), *api, *own) / "checkpoints" / "step_0" / "model"


def go(folder, *overrides):
    return run(load_config(small_settings(*SKILL, f"run.dir={folder}", *overrides)))


def right_or_wrong(prompt, seed):
    """Names the animal, the other arm, or writes no skill."""
    ranked = sorted(arms(prompt), key=lambda arm: arm not in ANIMALS)
    return [f"<skills>{ranked[0]}</skills>", f"<skills>{ranked[1]}</skills>", "No."][seed % 3]


@pytest.mark.parametrize(
    ("reply", "skill"),
    [
        ("<skills> a </skills>", "a"),
        ("<skills>a</skills> or <skills>b</skills> <skills>c", "b"),
        ("<think><skills>a</skills></think><skills>b</skills>", "b"),
        ("<think><skills>a</skills></think>", None),
        ("<think><skills>a</skills>", None),
        ("<skills> </skills>", None),
        ("a</skills>", None),
    ],
)
def test_the_skill_is_the_last_block_after_the_thinking(reply, skill):
    assert parse_skill(reply) == skill
    assert parse_skill("<skills>a</skills>", "<|assistant|><think>\n") is None


def test_each_style_is_a_prompt_of_its_own_and_a_file_can_replace_it(tmp_path):
    styles = {instructions(name) for name in ("narrative", "pitfall", "toy_example", "freeform")}
    assert len(styles) == 4 and all("<skills>" in text for text in styles)
    (tmp_path / "mine.j2").write_text("Mine.")
    assert instructions(str(tmp_path / "mine.j2")) == "Mine."


def test_evaluation_has_words_that_training_never_shows():
    env, words = AnimalsEnv(), {"train": set(), "eval": set()}
    for split, seed in ((split, seed) for split in words for seed in range(400)):
        words[split] |= set(arms(env.reset(seed=seed, options={"split": split})[0]))
        assert env.step(env.optimal_action().upper())[4]["success"]
    assert (len(words["train"]), len(words["eval"])) == (64, 16) and not words["train"] & words[
        "eval"
    ]


def test_an_attempt_without_a_verdict_is_no_loss(tmp_path, monkeypatch, warm_model):
    def judge(completions, answer, **columns):
        if answer[0] == "0":
            raise RuntimeError("the judge is away")
        return [None if int(right) % 2 else 1.0 for right in answer]

    script_runs(monkeypatch, lambda prompt, seed: "<skills>a</skills>")
    own = ["env=dataset", "warm_start.steps=0", f"skill.executor.path={warm_model}", "run.steps=1"]
    own += ["run.eval_every=1", "eval.episodes=4", f"run.dir={tmp_path}"]
    rewards = [judge, lambda completions: [0.0] * len(completions)]
    trained = at.train(
        *small_settings(*SKILL, *own), dataset=ROWS[4:8], eval_dataset=ROWS[:4], rewards=rewards
    )
    assert trained.metrics[0]["eval/failed_episodes"] == 1
    assert all(row["success"] or row["error"] for row in trained.turns(1))
    assert {row["reward"] for row in trained.turns(1) if not row["error"]} == {1}
    assert (trained.metrics[0]["eval/success"], trained.metrics[0]["eval/unjudged_episodes"]) == (
        1,
        2,
    )


def test_the_reward_is_the_executors_pass_rate_and_evaluation_gives_the_lifts(
    tmp_path, monkeypatch, api
):
    script_runs(monkeypatch, right_or_wrong)
    go(
        tmp_path,
        *api,
        "skill.length_penalty=0.2",
        "run.eval_every=2",
        "eval.episodes=40",
        "run.steps=1",
    )
    for row in jsonl(tmp_path / "traj" / "1.jsonl"):
        assert row["reward_breakdown"]["pass_rate"] == (row["action"] in ANIMALS)
        assert -0.2 < row["reward_breakdown"]["length"] < 0
    rows, metrics = jsonl(tmp_path / "eval" / "1.jsonl"), jsonl(tmp_path / "metrics.jsonl")[1]
    first = [arms(row["input"])[0] for row in rows]
    solved = [(row["action"] or arm) in ANIMALS for row, arm in zip(rows, first, strict=True)]
    bare = sum(arm in ANIMALS for arm in first) / 40
    assert [row["success"] for row in rows] == solved and metrics["train/grad_norm"] > 0
    assert metrics["eval/bare_success"] == metrics["eval/placebo_success"] == pytest.approx(bare)
    lift = [metrics[f"eval/lift_over_placebo{end}"] for end in ("_low", "", "_high")]
    assert lift == sorted(lift) and lift[1] == pytest.approx(sum(solved) / 40 - bare, abs=0.1)


@pytest.mark.parametrize("teacher", [False, True])
def test_reflexion_trains_only_on_failures_and_shows_them(tmp_path, monkeypatch, api, teacher):
    script_runs(monkeypatch, right_or_wrong)
    go(tmp_path, *api, "skill.reflexion=true", *["skill.teacher.path=wise"] * teacher)
    rows = jsonl(tmp_path / "traj" / "1.jsonl") + jsonl(tmp_path / "traj" / "2.jsonl")
    assert len(rows) == 24 and not any(arms(row["input"])[0] in ANIMALS for row in rows)
    for row in rows:
        attempt = f"<answer>{arms(row['input'])[0]}</answer>"
        assert (attempt in row["input"], "reason:\nIt was no animal." in row["input"]) == (
            not teacher,
            teacher,
        )


def test_distillation_matches_stock_transformers_on_the_privileged_prompt(tmp_path, api, writer):
    own = (
        "algo=opsd",
        "skill.reflexion=true",
        "algo.minibatch_episodes=null",
        "log.token_ids=true",
    )
    go(tmp_path, *api, *own, f"model.path={writer}", "run.steps=1", "rollout.episodes_per_group=1")
    model, tokenizer = (
        kind.from_pretrained(writer) for kind in (AutoModelForCausalLM, AutoTokenizer)
    )

    def logprobs(prompt, reply):
        logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        return logits.log_softmax(-1)[range(len(reply)), reply]

    gaps = []
    for row in jsonl(tmp_path / "traj" / "1.jsonl"):
        assert "attempt failed" not in row["input"]
        shown = f"\n\nThis attempt failed:\n<answer>{arms(row['input'])[0]}</answer>"
        end = "<|end|><|assistant|>"
        privileged = tokenizer.encode(row["input"].replace(end, shown + end))
        teacher = logprobs(privileged, row["output_ids"]).detach()
        gaps.append((teacher - logprobs(row["input_ids"], row["output_ids"])).clamp(-10, 10))
    loss = (torch.cat(gaps).exp() - torch.cat(gaps) - 1).mean()
    norm = torch.nn.utils.get_total_norm(torch.autograd.grad(loss, list(model.parameters())))
    metrics = jsonl(tmp_path / "metrics.jsonl")[1]
    assert metrics["train/distillation_loss"] == pytest.approx(loss.item(), rel=1e-3)
    assert metrics["train/grad_norm"] == pytest.approx(norm.item(), rel=1e-3)


def test_a_local_executor_keeps_its_weights_though_it_is_the_policys_own_model(
    tmp_path, monkeypatch, writer
):
    engines, start = [], LocalEngine.__init__
    monkeypatch.setattr(
        LocalEngine, "__init__", lambda *a, **k: engines.append(a[0]) or start(*a, **k)
    )
    own = (f"model.path={writer}", f"skill.executor.path={writer}", "skill.length_penalty=0.2")
    go(tmp_path, *own, "rollout.temperature=2.0", "run.eval_every=2")
    stored = AutoModelForCausalLM.from_pretrained(writer).state_dict()
    policy, executor = (engine._model.state_dict() for engine in engines)
    assert all(torch.equal(executor[name], stored[name]) for name in stored)
    assert not all(torch.equal(policy[name], stored[name]) for name in stored)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["skill.executor.path=locked"], "preflight of skill.executor.*OPENAI_API_KEY"),
        (["skill.length_penalty=0.25"], "below 0.25"),
        (["skill.teacher.path=wise"], "skill.reflexion"),
        (["skill.style=poem"], "skill.style must be one of"),
        (["algo=opsd"], "privileged"),
        (["skill.executor.base_url=null"], "base_url together"),
        (["collect.shards=2", "collect.shard=2"], "counts from 0"),
        (["collect.skip_ids=absent.txt"], "no file"),
        (["collect.shards=2", "mode=train"], "mode=collect"),
    ],
)
def test_a_check_finds_wrong_keys_and_shard_settings(tmp_path, api, overrides, message):
    with pytest.raises(UserError, match=message):
        go(tmp_path, *api, "mode=check", *overrides)


def test_collection_keeps_skills_that_gain_and_the_warm_start_reads_them(
    tmp_path, monkeypatch, api, capsys
):
    def reply(prompt, seed):
        long = f"<skills>{' '.join(arms(prompt) * 9)}</skills>"
        return long if len(arms(prompt)[0]) == 4 else right_or_wrong(prompt, seed)

    script_runs(monkeypatch, reply)
    sizes = ("rollout.groups_per_step=30", "rollout.episodes_per_group=2", "run.steps=4")
    folder = go(tmp_path / "a", *api, "mode=collect", *sizes, "skill.max_characters=20")
    log, winners = jsonl(folder / "log.jsonl"), jsonl(folder / "winners.jsonl")
    ids = (folder / "finished_ids.txt").read_text().splitlines()
    assert 100 < len(log) == len(ids) == len(set(ids)) < 120  # The generator repeats a few.
    assert {row["outcome"] for row in log} == {
        "solved_bare",
        "kept",
        "no_gain",
        "no_skill",
        "too_long",
    }
    assert all(
        (row["outcome"] == "solved_bare") == (row["id"].split()[0] in ANIMALS) for row in log
    )
    assert [row["id"] for row in winners] == [row["id"] for row in log if row["outcome"] == "kept"]
    assert all(row["gain"] == 1 and row["skill"] == row["id"].split()[2] for row in winners)
    assert len(jsonl(folder / "candidates.jsonl")) == 2 * sum(row["bare"] < 1 for row in log)
    data = (f"warm_start.data={folder}/winners.jsonl", "warm_start.steps=5", "run.steps=0")
    assert cli.main(small_settings(*SKILL, *api, *data, f"run.dir={tmp_path}/b")) == 0
    assert "warm start 5/5" in capsys.readouterr().out


def test_a_gain_that_was_luck_is_not_kept(tmp_path, monkeypatch, writer):
    def reply(prompt, seed):
        return (
            "<skills>x</skills>"
            if "<skills>" in prompt
            else f"<answer>{arms(prompt)[seed % 2]}</answer>"
        )

    script_runs(monkeypatch, reply)
    folder = go(
        tmp_path, f"skill.executor.path={writer}", "mode=collect", "rollout.groups_per_step=12"
    )
    assert {"gain_not_repeated"} <= {row["outcome"] for row in jsonl(folder / "log.jsonl")}
    assert not (folder / "winners.jsonl").exists()


@pytest.mark.slow
def test_shards_neither_overlap_nor_miss_and_their_merge_is_the_whole(tmp_path, api, writer):
    assert shard_of("a", 2**32) == 3904355907
    own = (*SKILL, *api, "mode=collect", f"model.path={writer}", "rollout.groups_per_step=12")
    common = small_settings(*own, f"run.dir={tmp_path}/run")
    whole = run(load_config(common))

    def collect(seed):
        """One process plays one shard of each split."""
        jobs = [
            [*common, f"collect.shards={n}", f"collect.shard={seed}"] for n in (2, 3, 4) if seed < n
        ]
        code = f"from agent_trainer.cli import main; assert not any(map(main, {jobs}))"
        variables = os.environ | {"PYTHONHASHSEED": str(seed + 1)}
        subprocess.run([MAIN[0], "-c", code], cwd=ROOT, env=variables, check=True)

    def lines(folder, name):
        rows = [row | {"run": 0, "source": 0} for row in jsonl(folder / name)]
        return (
            rows
            if "traj" in name
            else sorted(rows, key=lambda row: json.dumps(row, sort_keys=True))
        )

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(collect, range(4)))
    assert analysis.main(["merge", str(whole), "--out", str(one := tmp_path / "merged")]) == 0
    assert lines(one, "log.jsonl") == lines(whole, "log.jsonl") and lines(one, "winners.jsonl")
    for count in (2, 3, 4):
        folders = [tmp_path / f"run-shard{n}of{count}" for n in range(count)]
        for n, folder in enumerate(folders):
            assert {zlib.crc32(r["id"].encode()) % count for r in jsonl(folder / "log.jsonl")} == {
                n
            }
        out = tmp_path / f"merged{count}"
        assert analysis.main(["merge", *map(str, folders), "--out", str(out)]) == 0
        for name in (
            "winners.jsonl",
            "candidates.jsonl",
            "log.jsonl",
            "traj/1.jsonl",
            "traj/2.jsonl",
        ):
            assert lines(out, name) == lines(one, name)
        assert (out / "finished_ids.txt").read_text() == (one / "finished_ids.txt").read_text()
