"""What a step says of its speed, and how much of its machine a run takes."""

import gzip
import json
import os
import threading
import time
from pathlib import Path

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from agent_trainer.cluster import spinning, worker
from agent_trainer.cluster.update_memory import Shape, UpdateMemory
from agent_trainer.config.compose import load_config
from agent_trainer.environment_variables import WAITING_VARIABLES, set_library_defaults
from agent_trainer.learner.learner import Passes
from agent_trainer.learner.networks import PolicyNetwork
from agent_trainer.learner.packing import pack
from agent_trainer.limits import memory_left, usable_cores
from agent_trainer.model.arithmetic import ActiveWeights
from agent_trainer.thread_times import Seconds
from agent_trainer.trajectory import Sample
from tests.gateways import until
from tests.helpers import jsonl, train
from tests.models import model_pair


def test_a_step_reports_its_rates_and_one_key_writes_its_profile(tmp_path):
    train(tmp_path, "log.profile_step=2", "warm_start.steps=3", "algo.entropy_coef=0.01")
    row = jsonl(tmp_path / "metrics.jsonl")[-1]
    assert row["time/trained_tokens_per_second"] > row["tokens/unique"] / row["time/update"]
    assert row["time/sampled_tokens_per_second"] > 0 and row["time/share_of_peak"] > 0
    assert 0 <= row["sampler/drafted_share"] < 1
    [file] = tmp_path.glob("profile/*/*")
    assert file == tmp_path / "profile" / "step_2" / "learner_0.json.gz"
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    names = [event.get("name") for event in events]
    assert names.count("update") == 1 and {"advance", "aten::mm"} <= set(names)


def test_the_arithmetic_is_what_torch_counts():
    _, model = model_pair("llama")
    [batch] = pack([Sample("", 0, (1,) * 5, (2, 3, 4))], 99, True, model.device)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        PolicyNetwork(model)(batch, 1.0)
    counted = counter.get_flop_counts()["Global"][torch.ops.aten.mm]
    assert ActiveWeights.of(model).forward_flops(7, 3) == counted


@pytest.mark.parametrize(
    ("group", "files", "cores"),
    [
        ("0::/job/step", {"job/cpu.max": "350000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        (
            "4:cpu:/docker/a",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ("", {}, 16),
    ],
)
def test_a_quota_counts_like_fewer_cores(tmp_path, monkeypatch, group, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert usable_cores(control_group(tmp_path, group, files)) == cores


def control_group(root, group, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": group}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_a_jobs_limit_bounds_the_free_memory(tmp_path):
    stat = "anon 300\nfile 600\n"
    files = {"job/memory.max": "1000\n", "job/memory.stat": stat, "job/a/memory.max": "max\n"}
    assert memory_left(control_group(tmp_path, "0::/job/a", files)) == 700


@pytest.mark.parametrize(
    ("overrides", "longest", "free_gb", "expected"),
    [
        ("", 500, 20, Passes(4096, False)),
        ("", 500, 5, Passes(1024, False)),
        ("", 4000, 5, Passes(4096, True)),
        ("", 500, 0.1, Passes(1024, True)),
        ("learner.micro_batch_tokens=3000", 500, 5, Passes(3000, True)),
        ("learner.recompute_activations=false", 4000, 5, Passes(1024, False)),
        ("learner.recompute_activations=true", 500, 20, Passes(4096, True)),
    ],
)
def test_passes_fit_the_memory_and_a_users_value_wins(overrides, longest, free_gb, expected):
    config = load_config(["experiment=base", *overrides.split()])
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
    llama = transformers.LlamaConfig(
        num_hidden_layers=30, num_attention_heads=9, num_key_value_heads=3, **sizes
    )
    memory = UpdateMemory(config.model, llama, Shape.of(llama), learners=1, on_gpu=False)
    assert memory.fitting(config.learner, longest, free_gb * 1e9) == expected


@pytest.mark.parametrize("deterministic", [False, True])
def test_little_memory_brings_recomputation_unless_the_run_must_repeat(
    tmp_path, monkeypatch, deterministic
):
    auto = ["learner.micro_batch_tokens=auto", "learner.recompute_activations=auto", "algo=ppo"]
    auto += [f"run.deterministic={deterministic}", "run.steps=1", "algo.critic.warmup_steps=0"]
    chosen = []
    for free in (1e12, 1e3):
        monkeypatch.setattr(worker, "free_bytes", lambda _, free=free: free)
        row = jsonl(train(tmp_path / str(free), *auto) / "metrics.jsonl")[-1]
        chosen.append((row["memory/micro_batch_tokens"], row["memory/recomputed"]))
    assert chosen == [(4096, 0), (4096, 0) if deterministic else (1024, 1)]


@pytest.mark.parametrize("own", [{}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "5"}])
def test_llvms_idle_threads_sleep_unless_the_user_has_chosen(monkeypatch, own):
    monkeypatch.setattr(os, "environ", dict(own))
    set_library_defaults()
    chosen = {name: os.environ[name] for name in WAITING_VARIABLES if name in os.environ}
    assert chosen == (own or {"KMP_BLOCKTIME": "0"})


@pytest.fixture
def spin_guard(monkeypatch):
    if not Path("/proc/self/schedstat").exists():
        pytest.skip("needs Linux's record of how long threads wait")
    for name in WAITING_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(spinning, "_LOOK_SECONDS", 0.01)
    guard = spinning.SpinGuard()
    yield guard
    guard.stop()


def test_spare_threads_outnumber_the_cores_only_while_those_are_contended(monkeypatch, spin_guard):
    def threads():
        return set(Path("/proc/self/task").iterdir())

    speed, before = [0], threads()

    def times(files):  # By real files, since the guard of an earlier test's worker may call it too.
        return dict.fromkeys(files, Seconds(1, waiting=speed[0] * time.monotonic()))

    monkeypatch.setattr(spinning, "thread_times", times)
    spin_guard.start()
    assert not any(spin_guard._is_contended() for _ in range(3))
    speed[0] = 1
    assert spin_guard._is_contended()
    until(lambda: len(threads() - before) >= os.cpu_count() + 2)
    speed[0] = 0
    until(lambda: len(threads() - before) == 1)
    spin_guard.stop()
    until(lambda: not threads() - before)


def test_a_users_own_way_of_waiting_is_left_alone(monkeypatch, spin_guard):
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    before = set(threading.enumerate())
    spin_guard.start()
    assert set(threading.enumerate()) <= before
