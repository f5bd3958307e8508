"""What a step says of its speed, and how many cores a run takes."""

import gzip
import json
import os

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from agent_trainer.cores import usable_cores
from agent_trainer.model.arithmetic import ActiveWeights
from tests.helpers import jsonl, train
from tests.models import stock_model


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
    model = stock_model("llama")
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(1, 7, dtype=torch.long), logits_to_keep=3)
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
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
