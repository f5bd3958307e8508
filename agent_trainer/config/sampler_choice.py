"""Settles `sampler=auto` while a config is composed, so that a run records what it really used."""

import importlib.util
from collections.abc import Sequence
from typing import Any


def settle_sampler(tree: dict[str, Any], overrides: Sequence[str]) -> None:
    """Changes the composed `tree` in place. A faulty section is left for validation to name."""
    sections = [tree.get(name) for name in ("sampler", "model", "run", "check")]
    if not all(isinstance(section, dict) for section in sections):
        return
    sampler = tree["sampler"]
    if sampler.get("backend") == "auto":
        spans_devices = sampler.get("tensor_parallel") != 1  # Which only vLLM can.
        sampler["backend"] = "vllm" if spans_devices or _suits_vllm(tree) else "native"
    given = {override.lstrip("+").partition("=")[0] for override in overrides}
    if "sampler.cache_mb" in given and "sampler.cache_share" not in given:
        sampler["cache_share"] = 0.0


def _suits_vllm(tree: dict[str, Any]) -> bool:
    """vLLM batches by timing, so no run repeats on it, and it has no kernels for a tiny model."""
    model = tree["model"]
    if tree["run"].get("deterministic") or not model.get("path") or model.get("device") == "cpu":
        return False
    if importlib.util.find_spec("vllm") is None:
        return False
    if tree.get("mode") == "check" and tree["check"].get("device_gb"):
        return True  # It asks about a GPU elsewhere, as on a login node.
    return has_gpu()


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
