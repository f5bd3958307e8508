"""A model's weights on their way out: whole, one tensor at a time, and with a checksum.

One tensor at a time means that a second whole model never exists. With several learners, all of
them have to go through the same weights, since each holds a share of every one.
"""

import copy
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from agent_trainer.model.lora import base_weights
from agent_trainer.model.precision import round_without_bias
from agent_trainer.model.sharding import whole
from agent_trainer.store.checksums import summing

Weights = Iterator[tuple[str, Tensor]]
Checksums = dict[str, int]  # By the name of the tensor.

FILE_BYTES = 2**31  # The largest file of a checkpoint. Each is built in host memory.


def plain_weights(model: nn.Module, dtype: str = "float32") -> Weights:
    """The state of a stock model that computes the same, with any adapter merged.

    Matrices come in `dtype`. Norms and biases keep theirs, as a router's bias needs float32.
    """
    for name, tensor, delta in base_weights(model):
        plain = whole(tensor)
        if delta:
            plain = round_without_bias(plain.float() + delta(), dtype)
        widens = dtype == "float32" and plain.is_floating_point()
        yield name, plain.to(getattr(torch, dtype)) if plain.ndim > 1 or widens else plain


def frozen_weights(model: nn.Module) -> Weights:
    """The weights beneath the adapter, in the dtype that they are held in."""
    return ((name, whole(tensor)) for name, tensor, _ in base_weights(model))


def as_published(model: Any, weights: Weights) -> Weights:
    """Gives weights a checkpoint's names and layout, which transformers changes on loading."""
    for _, layer in itertools.groupby(weights, lambda item: re.findall(r"\.\d+\.", item[0])[:1]):
        yield from revert_weight_conversion(model, dict(layer)).items()


def chunks(weights: Weights, max_bytes: int) -> Iterator[dict[str, Tensor]]:
    """Groups the weights into chunks of at most `max_bytes`. A larger tensor goes alone.

    The tensors are contiguous copies that share no memory.
    """
    chunk: dict[str, Tensor] = {}
    size = 0
    for name, tensor in weights:
        if chunk and size + tensor.nbytes > max_bytes:
            yield chunk
            chunk, size = {}, 0
        chunk[name] = tensor.clone(memory_format=torch.contiguous_format)
        size += tensor.nbytes
    if chunk:
        yield chunk


def checksum(tensor: Tensor) -> int:
    """The sum of a tensor's bits, read as integers that wrap around. It runs on the device."""
    flat = tensor.detach().flatten().view(torch.uint8)
    aligned = len(flat) % 4 == 0 and flat.storage_offset() % 4 == 0
    if not aligned:
        flat = torch.cat([flat, flat.new_zeros(-len(flat) % 4)])
    return int(flat.view(torch.int32).sum(dtype=torch.int32))


def summed(weights: Iterable[tuple[str, Tensor]], sums: Checksums) -> Weights:
    """Yields the same weights, and puts each one's checksum into `sums` as it passes."""
    for name, tensor in weights:
        sums[name] = checksum(tensor)
        yield name, tensor


def save_model(model: Any, weights: Weights, folder: Path, writes: bool) -> None:
    """Saves a stock model's folder, in files of about 2 GB.

    Every learner goes through the weights, but only the one with `writes` saves them.
    """
    tied = model.all_tied_weights_keys
    weights = ((name, tensor) for name, tensor in weights if name not in tied)
    if not writes:
        for _ in weights:
            pass
        return
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, str] = {}
    on_host = ((name, tensor.cpu()) for name, tensor in as_published(model, weights))
    config, total = copy.deepcopy(model.config), 0
    for number, chunk in enumerate(chunks(on_host, FILE_BYTES), 1):
        write_tensors(chunk, folder / (name := f"model-{number:05}.safetensors"))
        files |= dict.fromkeys(chunk, name)
        total += sum(tensor.nbytes for tensor in chunk.values())
        config.dtype = max(chunk.values(), key=torch.numel).dtype
    if number == 1:
        for file in list(folder.glob(f"{name}*")):  # With the note of its checksum.
            file.rename(folder / file.name.replace(name, "model.safetensors"))
    else:
        index = {"metadata": {"total_size": total}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))
    config.architectures = [type(model).__name__]
    config.save_pretrained(folder)
    model.generation_config.to_json_file(folder / "generation_config.json", use_diff=True)


def write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    with summing(path) as file:
        file.write(safetensors.torch.save(tensors, {"format": "pt"}))
