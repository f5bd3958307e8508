"""`train`, `evaluate` and `open_run`, from a script, a thread and an event loop."""

import asyncio
import functools
import gzip
import inspect
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import datasets
import pandas
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import agent_trainer as at
from agent_trainer.user_code.fingerprint import fingerprint
from tests.helpers import ROOT, ROWS, SMALL_BASE, jsonl, took_steps, weights, write_rows
from tests.users_hooks import Stopping, constant, lottery

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ON_THE_PATH = os.environ | {"PYTHONPATH": str(ROOT)}


def train(*overrides, **arguments):
    return at.train(*SMALL_BASE, *overrides, **{"dataset": ROWS, "rewards": [lottery], **arguments})


def test_importing_the_package_loads_no_library_and_changes_nothing():
    code = """
import gc, logging, os, signal, sys, threading, warnings
def state():
    handlers = [signal.getsignal(number) for number in range(1, 32)]
    lists = sys.path, warnings.filters, logging.root.handlers, threading.enumerate()
    return dict(os.environ), handlers, [*map(list, lists)], gc.get_freeze_count(), sys.excepthook
before, modules = state(), set(sys.modules)
import agent_trainer
added = {name.partition(".")[0] for name in set(sys.modules) - modules}
assert state() == before and added - sys.stdlib_module_names == {"agent_trainer"}, added
agent_trainer.train, agent_trainer.Outcome, agent_trainer.Source
assert not {"torch", "ray", "transformers"} & set(sys.modules)
"""
    clean = {"PYTHONPATH": str(ROOT), "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, "-c", code], env=clean, check=True)


def test_every_public_name_and_each_of_its_public_methods_has_a_docstring():
    lacking = []
    for name in at.__all__:
        thing = getattr(at, name)
        members = vars(thing).items() if inspect.isclass(thing) else ()
        parts = {f"{name}.{n}": one for n, one in members if not n.startswith("_")}
        parts = {
            n: one
            for n, one in parts.items()
            if inspect.isfunction(one) or isinstance(one, property)
        }
        for label, one in {name: thing, **parts}.items():
            if not one.__doc__ or one.__doc__.startswith(f"{name}("):  # A dataclass makes that up.
                lacking.append(label)
    assert not lacking and len(at.__all__) > 30


def test_a_run_gives_its_metrics_its_model_and_whole_prompts():
    async def twice(problem, policy):
        messages = [{"role": "user", "content": problem["prompt"]}]
        await policy.chat(
            [*messages, await policy.chat(messages), {"role": "user", "content": "More."}]
        )

    handlers = [
        signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    ]
    run = train("log.token_ids=true", rollout=twice)
    assert handlers == [
        signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    ]
    assert at.open_run(run.path) == run and run.config["run"]["name"] == "base"
    assert [row["step"] for row in run.metrics] == [0, 1, 2] and took_steps(run) == [1, 2]
    assert AutoModelForCausalLM.from_pretrained(run.model_path).num_parameters()
    tokenizer, stored = (
        AutoTokenizer.from_pretrained(run.model_path),
        jsonl(run.path / "traj" / "1.jsonl"),
    )
    assert any(row["parent_turn"] == 0 for row in stored)
    for row in run.turns(step=1):
        assert (
            row["input"].startswith("<|user|>Say")
            and tokenizer.decode(row["input_ids"]) == row["input"]
        )
    with pytest.raises(at.UserError, match="choose from 1, 2"):
        run.turns(step=7)
    with pytest.raises(at.UserError, match="not a run folder"):
        at.open_run(".")


def test_a_run_of_the_first_release_opens(tmp_path):
    [stored] = (ROOT / "tests" / "fixtures" / "format_1").glob("ppo-*")
    run = at.open_run(shutil.copytree(stored, tmp_path / "copy"))
    assert run.model_path.parent.name == "step_2" and run.turns(1) and run.metrics


def test_evaluate_plays_a_trained_run_on_a_test_set_and_again_when_the_reward_changes():
    run, settings = train(), [*SMALL_BASE, "run.dir=results"]
    result = at.evaluate(*settings, model=run, eval_dataset=ROWS[:7], rewards=lottery)
    assert result.metrics[0]["eval/episodes"] == len(result.turns()) == 7
    other = at.evaluate(*settings, model=run, eval_dataset=ROWS[:7], rewards=constant)
    assert other.metrics[0]["eval/score"] == 1 != result.metrics[0]["eval/score"]
    same = at.evaluate(*SMALL_BASE, dataset=ROWS, rewards=[lottery])
    assert same.metrics[0]["eval/score"] == run.metrics[-1]["eval/score"]


def test_evaluating_on_training_rows_gets_a_warning(capsys):
    run = train()
    at.evaluate(*SMALL_BASE, model=run, dataset=ROWS, rewards=lottery)
    assert "training rows" not in capsys.readouterr().err
    at.evaluate(*SMALL_BASE, model=run, eval_dataset=ROWS, rewards=lottery)
    assert f"{40 - run.metrics[0]['eval/problems']} of the rows" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["run.fork_from", "model.path"])
def test_a_run_inherits_the_training_rows_of_the_run_that_it_starts_from(capsys, key):
    others = [row | {"prompt": f"Again: {row['prompt']}"} for row in ROWS]
    child = train(f"{key}={train().path}", "run.steps=3", dataset=others)
    capsys.readouterr()
    at.evaluate(*SMALL_BASE, model=child, eval_dataset=ROWS, rewards=lottery)
    assert "training rows" in capsys.readouterr().err


def test_an_evaluation_with_another_reward_takes_the_model_in_run_dir_and_writes_beside_it():
    run = train("run.dir=out")
    result = at.evaluate(*SMALL_BASE, "run.dir=out", dataset=ROWS, rewards=constant)
    assert result.path != run.path and result.config["model"]["path"] == str(run.model_path)


def test_resume_prefers_the_run_that_has_these_very_functions_to_a_newer_one():
    first = train()
    assert train("run.steps=3", rewards=[constant], resume=True) == first
    assert train(rewards=[lambda completions: lottery(completions)]) != first
    assert train("run.steps=4", rewards=[constant], resume=True) == first


def test_a_collection_with_no_evaluation_takes_every_row():
    run = train("mode=collect", "run.eval_every=0", "run.steps=99", dataset=ROWS[:7])
    assert sum(row["train/episodes"] for row in run.metrics) == 7 * 3


def test_in_a_mix_a_test_set_goes_with_the_rows_that_were_passed():
    mix = [
        "tasks.a.env=dataset",
        f"tasks.a.env_args.data={write_rows(Path('a.jsonl'))}",
        "tasks.b.env=dataset",
    ]
    run = train(*mix, "run.steps=0", eval_dataset=[{"prompt": "Only this."}])
    assert run.metrics[0]["eval/a/problems"] > run.metrics[0]["eval/b/problems"] == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda n: re.compile("a" * 300 + str(n)),
        lambda n: pandas.DataFrame({f"column {n}": [1]}),
        lambda n: datasets.Dataset.from_list(ROWS).with_transform(
            lambda rows: {"n": [n] * len(rows["prompt"])}
        ),
        lambda n: functools.partial(lottery, n=n),
    ],
)
def test_a_digest_follows_what_a_function_reads(make):
    def digest(value):
        return fingerprint(lambda: value)

    assert digest(make(1)) == digest(make(1)) != digest(make(2))


@pytest.mark.parametrize("folder", [[], ["run.dir=mine"]])
def test_an_edit_starts_a_new_run_unless_the_caller_resumes(folder):
    def reward_of(weight):
        calls = []

        def reward(completions):
            calls.append(1)  # What it does to its own state is no edit.
            return [weight * value for value in lottery(completions)]

        return reward

    reward = reward_of(1)
    first = train(*folder, rewards=reward)
    assert train(*folder, rewards=reward) == train(*folder, rewards=reward_of(1)) == first
    edited, other_rows = (
        train(*folder, rewards=reward_of(2)),
        train(*folder, rewards=reward, dataset=ROWS[1:]),
    )
    assert len({first, edited, other_rows}) == 3 and took_steps(edited) == took_steps(
        other_rows
    ) == [1, 2]
    shutil.rmtree(edited.path), shutil.rmtree(other_rows.path)
    assert train(*folder, "run.steps=3", rewards=reward_of(3), resume=True) == first
    assert took_steps(first) == [1, 2, 3]
    assert (
        train(*folder, rewards=reward) != first
    )  # Its weights are no longer of that reward alone.


def test_a_toolbox_that_counts_its_connections_keeps_its_run():
    class Counting(at.Toolbox):
        def __init__(self):
            self.connections = 0

        @asynccontextmanager
        async def connect(self):
            self.connections += 1
            yield []

    toolbox = Counting()
    first = train("run.steps=1", tools=[toolbox])
    assert toolbox.connections and train("run.steps=1", tools=[toolbox]) == first


def test_it_works_in_threads_and_two_cannot_share_a_folder():
    with ThreadPoolExecutor(2) as threads:
        runs = list(threads.map(train, ["run.seed=1", "run.seed=2"]))
    assert [took_steps(run) for run in runs] == [[1, 2]] * 2

    async def intruding(completions):
        with pytest.raises(at.UserError, match="another run is using"):
            await at.train_async(*SMALL_BASE, "run.dir=shared", dataset=ROWS, rewards=intruding)
        return lottery(completions)

    assert took_steps(train("run.dir=shared", "run.eval_every=0", rewards=intruding)) == [1, 2]


def test_the_async_forms_share_the_callers_loop_and_the_plain_ones_work_inside_it():
    async def main():
        loops = set()

        async def reward(completions):
            loops.add(id(asyncio.get_running_loop()))
            return lottery(completions)

        run = await at.train_async(*SMALL_BASE, dataset=ROWS, rewards=reward)
        result = await at.evaluate_async(*SMALL_BASE, model=run, dataset=ROWS, rewards=reward)
        assert (
            loops == {id(asyncio.get_running_loop())} and await at.open_run_async(run.path) == run
        )
        return run, result, train()

    run, result, plain = asyncio.run(main())
    assert took_steps(run) == took_steps(plain) == [1, 2] and result.metrics[0]["eval/episodes"]


@pytest.fixture
def interruptible():
    """A shell starts a background job with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("how", ["interrupt", "cancel"])
def test_an_interrupt_keeps_the_finished_steps_and_the_run_resumes_exactly(how, capsys):
    settings = [*SMALL_BASE, "run.steps=5", "run.deterministic=true", "run.eval_every=0"]
    arguments = {"dataset": ROWS, "rewards": lottery, "source": "tests.users_hooks:Stopping"}

    async def cancelled():
        task = asyncio.create_task(at.train_async(*settings, **arguments))
        Stopping.stop = task.cancel
        await task

    with pytest.raises(KeyboardInterrupt if how == "interrupt" else asyncio.CancelledError):
        Stopping.stop = lambda: signal.raise_signal(signal.SIGINT)
        at.train(*settings, **arguments) if how == "interrupt" else asyncio.run(cancelled())
    resumed = at.train(*settings, **arguments)
    assert "checkpoints/step_3" in capsys.readouterr().out
    assert weights(resumed.path, 5) == weights(
        at.train(*settings, "run.dir=whole", **arguments).path, 5
    )


SCRIPT = """
import os, signal, sys, zlib
import agent_trainer as at

def reward(completions, trainer_state):
    if trainer_state.global_step == 1 and not os.environ.get("SLURM_RESTART_COUNT"):
        signal.raise_signal(signal.SIGUSR1)
    return [zlib.crc32(text.encode()) for text in completions]

rows = [{"prompt": str(n)} for n in range(20)]
print(at.train(*sys.argv[1:], dataset=rows, rewards=["__main__:reward"]).metrics[-1]["step"])
"""


@pytest.mark.slow
def test_a_script_saves_on_sigusr1_requeues_its_job_and_goes_on(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    (tmp_path / "scontrol").chmod(0o755)
    job = ON_THE_PATH | {"SLURM_JOB_ID": "7", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [sys.executable, "train.py", *SMALL_BASE, "run.steps=4", "rollout.max_processes=0"]
    assert subprocess.run(command, env=job).returncode == 75
    assert (tmp_path / "requeued").read_text() == "requeue 7\n"
    printed = subprocess.check_output(command, env=job | {"SLURM_RESTART_COUNT": "1"}, text=True)
    assert "checkpoints/step_2" in printed and printed.endswith("4\n")


def test_a_warning_in_a_calls_last_step_pauses_the_next_call_and_requeues_one_task(monkeypatch):
    def warned(completions, trainer_state):
        if trainer_state.global_step == 1:
            signal.raise_signal(signal.SIGUSR1)
        return lottery(completions)

    Path("scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    for name, value in {"JOB_ID": "7", "ARRAY_JOB_ID": "7", "ARRAY_TASK_ID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    train("run.steps=2", "rollout.max_processes=0", rewards=warned)
    with pytest.raises(SystemExit, match="75"):
        train("run.steps=3", "run.seed=1")
    assert Path("requeued").read_text() == "requeue 7_0\n"


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: at.train(reward=lottery), TypeError, "Did you mean rewards"),
        (lambda: at.train(ROWS), TypeError, "dataset=rows"),
        (lambda: at.train(rewards=lottery), at.UserError, r"env\.data is not set"),
        (lambda: at.train(dataset=ROWS, env=dict), at.UserError, "give one"),
        (lambda: train(model=object()), at.UserError, "save_pretrained"),
        (lambda: train("env.data=a.jsonl"), at.UserError, "leave one out"),
        (lambda: train(rewards=[3]), at.UserError, "give a function"),
        (lambda: at.train("env=bandit", dataset=ROWS), at.UserError, r"unknown key env\.data"),
    ],
)
def test_a_wrong_call_says_what_to_change(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(2000))


@pytest.mark.parametrize("build", [lambda: torch.nn.Linear(40, 50), Head])
def test_a_reward_models_weights_are_part_of_its_digest(build):
    def digest(seed):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            model = build()
        return fingerprint(lambda completions: model(completions))

    assert digest(0) == digest(0) != digest(1)


def test_a_compressed_step_is_read_as_it_was(tmp_path):
    run = at.train(*SMALL_BASE, f"run.dir={tmp_path}", dataset=ROWS, rewards=lottery)
    before, file = run.turns(), run.path / "traj" / "2.jsonl"
    file.with_suffix(".jsonl.gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()
    assert run.turns() == run.turns(2) == before
