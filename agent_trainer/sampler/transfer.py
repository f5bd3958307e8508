"""Weights between processes, as safetensors files that are small enough to hold whole."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from agent_trainer.sampler.interface import Weights

_CHUNK_BYTES = 2**28


def write_weights(weights: Weights, dtype: str, folder: Path) -> Iterator[Path]:
    """Yields each file once it is written."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, chunk in enumerate(chunks(weights, getattr(torch, dtype), _CHUNK_BYTES)):
        save_file(chunk, file := folder / f"{index:05}.safetensors")
        yield file


def read_weights(folder: Path) -> Weights:
    for file in sorted(folder.iterdir()):
        yield from load_file(file).items()


def chunks(weights: Weights, dtype: torch.dtype, max_bytes: int) -> Iterator[dict[str, Tensor]]:
    """Copies in host memory. A tensor larger than `max_bytes` goes alone."""
    chunk: dict[str, Tensor] = {}
    for name, tensor in weights:
        copy = tensor.to("cpu", dtype if tensor.is_floating_point() else None, copy=True)
        if chunk and copy.nbytes + sum(other.nbytes for other in chunk.values()) > max_bytes:
            yield chunk
            chunk = {}
        chunk[name] = copy.contiguous()
    if chunk:
        yield chunk
