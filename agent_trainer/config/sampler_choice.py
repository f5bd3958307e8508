"""Settles `sampler=auto` while a config is composed, so that a run records what it really used."""

import importlib.util
from collections.abc import Sequence
from typing import Any

from agent_trainer.config.overrides import keys_of


def settle_sampler(tree: dict[str, Any], overrides: Sequence[str]) -> None:
    """Resolves `auto` in the composed `tree`, in place. Validation reports a malformed section."""
    sections = [tree.get(name) for name in ("sampler", "model", "run", "check")]
    if not all(isinstance(section, dict) for section in sections):
        return
    sampler = tree["sampler"]
    if sampler.get("backend") == "auto":
        spans_devices = sampler.get("tensor_parallel") != 1  # Only vLLM can do that.
        sampler["backend"] = "vllm" if spans_devices or _suits_vllm(tree) else "native"
    given = set(keys_of(overrides))
    if "sampler.cache_mb" in given and "sampler.cache_share" not in given:
        sampler["cache_share"] = 0.0


def _suits_vllm(tree: dict[str, Any]) -> bool:
    """Whether `auto` should choose vLLM: it is installed, there is a GPU, and the run allows it.

    vLLM batches by timing, so it cannot be deterministic, and it has no kernels for a tiny model.
    """
    model = tree["model"]
    if tree["run"].get("deterministic") or not model.get("path") or model.get("device") == "cpu":
        return False
    if importlib.util.find_spec("vllm") is None:
        return False
    if tree.get("mode") == "check" and tree["check"].get("device_gb"):
        return True  # The check is about a GPU elsewhere, as on a login node.
    return has_gpu()


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
