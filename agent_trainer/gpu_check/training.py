"""Updates: their speed and memory, saving and resuming, and two learners against one."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import distributed, multiprocessing

from agent_trainer.cluster.worker import Worker
from agent_trainer.config.schema import Config
from agent_trainer.environment_variables import LOOPBACK_INTERFACE, variables
from agent_trainer.gpu_check.bench import SHALLOW, Bench, flat
from agent_trainer.gpu_check.report import Finding, SkippedError
from agent_trainer.gpu_check.sampling import gap_to_learner, requests_for, sample_all
from agent_trainer.model.architecture import empty_model
from agent_trainer.model.arithmetic import ActiveWeights, peak_flops
from agent_trainer.model.precision import GAP_TOLERANCE
from agent_trainer.model.sharding import ALONE, Ranks
from agent_trainer.store.checksums import write_checksums
from agent_trainer.trajectory import Sample

_CHECKPOINT_BYTES = 14  # For each weight: itself, its two moments and its starting value.
_SAME_STEP = 0.02  # How far rounding may move a gradient norm. A GPU sums in any order.


def steps(bench: Bench, rank: int) -> Iterator[Finding]:
    """Two steps on trees, of which the second is timed, and the same on plain rows."""
    config, samples = bench.config(f"model.lora.rank={rank}"), bench.samples()
    layers = bench.fitting_layers(config)
    yield Finding("Layers", f"{layers} of {bench.size.layers}")
    bench.model(layers)
    best = peak_flops(bench.device, "bfloat16")
    bench.free_memory()
    worker = bench.worker(config, layers)
    before = _objective(worker, samples)
    worker.update(samples, 1, True)
    seconds, result = bench.timed(partial(worker.update, samples, 2, True))
    gain, unique = _objective(worker, samples) - before, result.metrics["tokens/unique"]
    yield Finding("Gain in the objective after two steps", f"{gain:.2g} a token", gain > 0)
    yield Finding("Update", f"{unique / seconds:,.0f} computed tokens a second")
    rate = _needed_flops(bench, layers, rank, unique, samples) / seconds
    peak = f"{best / 1e12:.3g} TFLOP/s"
    yield Finding("Share of the device's peak", f"{rate / best:.0%} of {peak}")
    sample_all(worker, requests_for(bench, samples[: bench.size.episodes]))
    yield _memory(bench, bench.estimate(config, layers))
    del worker
    bench.free_memory()
    rows = config.learner.model_copy(update={"packing": "rows"})
    worker = bench.worker(config.model_copy(update={"learner": rows}), layers)
    worker.update(samples[:2], 1, True)
    on_rows, _ = bench.timed(partial(worker.update, samples, 2, True))
    times = f"{seconds:.2f} s against {on_rows:.2f} s"
    yield Finding("Trees against plain rows", f"{on_rows / seconds:.2f} times as fast: {times}")


def resuming(bench: Bench) -> Iterator[Finding]:
    """A resumed worker must take the same second step as the one that saved."""
    if not bench.disk_holds(SHALLOW, _CHECKPOINT_BYTES):
        raise SkippedError("the disk has no room for a checkpoint")
    samples, folder = bench.samples(episodes=2), bench.scratch / "checkpoint"
    for name, rank in (("LoRA", 8), ("Full", 0)):
        config = bench.config(f"model.lora.rank={rank}", "optim.lr=1e-4")
        worker = bench.worker(config, SHALLOW)
        worker.update(samples, 1, True)
        seconds, _ = bench.timed(partial(_save, worker, folder, bench.model(SHALLOW), rank))
        size = sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
        yield Finding(f"{name}, saving {SHALLOW} layers", f"{size:,.1f} MB in {seconds:.1f} s")
        saved, expected = _around_a_step(worker, samples)
        del worker
        bench.free_memory()
        worker = bench.worker(config, SHALLOW, path="" if rank else str(folder / "model"))
        worker.restore_learner(folder)
        restored, actual = _around_a_step(worker, samples)
        step = (expected - saved).norm()
        for what, error, limit in (
            ("restored weights", (restored - saved).norm() / step, 0.01),
            ("next step", (actual - expected).norm() / step, 0.2),
        ):
            yield Finding(f"{name}, {what}", f"off by {error:.1%} of a step", bool(error <= limit))
        del worker
        shutil.rmtree(folder)


def two_learners(bench: Bench) -> Iterator[Finding]:
    if bench.device.type == "cuda" and torch.cuda.device_count() < 2:
        raise SkippedError("there is only one GPU")
    configs = [bench.config(f"model.lora.rank={rank}") for rank in (8, 0)]
    alone = [_figures(bench, config, ALONE) for config in configs]
    bench.free_memory()
    with variables(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), LOOPBACK_INTERFACE)):
        multiprocessing.start_processes(_learner, (replace(bench), configs), 2)
    sharded = json.loads((bench.scratch / "two.json").read_text())
    for name, one, two in zip(("LoRA", "Full"), alone, sharded, strict=True):
        same = abs(two["norm"] / one["norm"] - 1) <= _SAME_STEP
        yield Finding(
            f"{name}, gradient norm", f"{two['norm']:.4g}, and {one['norm']:.4g} alone", same
        )
        agrees = two["gap"] <= GAP_TOLERANCE["bfloat16"]
        yield Finding(f"{name}, gap to each sampler's own copy", f"{two['gap']:.1e}", agrees)


def _learner(index: int, bench: Bench, configs: list[Config]) -> None:
    if bench.device.type == "cuda":
        torch.cuda.set_device(index)
    store = distributed.FileStore(str(bench.scratch / "meeting"), 2)
    ranks, found = Ranks.join(store, index, 2, bench.device.type), []
    for config in configs:
        cluster = config.cluster.model_copy(update={"learners": 2})
        found.append(_figures(bench, config.model_copy(update={"cluster": cluster}), ranks))
    if index == 0:
        (bench.scratch / "two.json").write_text(json.dumps(found))
    distributed.destroy_process_group()


def _figures(bench: Bench, config: Config, ranks: Ranks) -> dict[str, float | None]:
    worker, samples = bench.worker(config, SHALLOW, ranks), bench.samples(episodes=4)
    norm = worker.update(samples, 1, True).metrics["train/grad_norm"]
    worker.publish(1)
    requests = requests_for(bench, samples[:2])
    replies = ranks.gather(sample_all(worker, requests))
    return {"norm": norm, "gap": max(gap_to_learner(worker, requests, own) for own in replies)}


def _objective(worker: Worker, samples: Sequence[Sample]) -> float:
    advantages = torch.tensor([value for sample in samples for value in sample.advantages])
    return float((flat(worker.logprobs(samples), samples) * advantages).mean())


def _needed_flops(
    bench: Bench, layers: int, rank: int, unique: int, samples: list[Sample]
) -> float:
    """The FLOPs of the policy's passes and the reference's. Attention is not counted."""
    model = empty_model(bench.architecture(layers))
    replies = sum(len(sample.reply_ids) for sample in samples)
    passes = 3 if rank else 4  # Reference, forward, and backward to the inputs and the weights.
    return passes * ActiveWeights.of(model).forward_flops(unique, replies)


def _memory(bench: Bench, estimate: float) -> Finding:
    what, told = "Peak memory", f"mode=check estimates {estimate / 1e9:.1f} GB"
    if bench.device.type != "cuda":
        return Finding(what, f"not measured on a CPU; {told}")
    peak = torch.cuda.max_memory_allocated()
    return Finding(what, f"{peak / 1e9:.1f} GB; {told}", peak <= 1.2 * estimate)


def _save(worker: Worker, folder: Path, base: str, rank: int) -> None:
    if rank:
        worker.save_adapter(folder / "adapter", base)
    else:
        worker.save_model(folder / "model")
    worker.save_learner(folder)
    write_checksums(folder)


def _around_a_step(worker: Worker, samples: list[Sample]) -> tuple[torch.Tensor, torch.Tensor]:
    """The samples' log-probs before and after a step on half of them.

    That gradient differs from the first step's, so the result depends on the optimizer's moments.
    """
    before = flat(worker.logprobs(samples), samples)
    worker.update(samples[::2], 2, True)
    return before, flat(worker.logprobs(samples), samples)
