"""Tensors saved as safetensors shards by each learner, and loaded by any number of learners."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributed import checkpoint

from agent_trainer.model.weights import FILE_BYTES
from agent_trainer.store.checksums import summing

_WRAPPED = ".language_model."


def save(tensors: dict[str, Tensor], folder: Path) -> None:
    starts = accumulate((tensor.nbytes for tensor in tensors.values()), initial=0)
    # Files are kept small, since the library builds each in host memory, twice over.
    files = {name: 1 + start // FILE_BYTES for name, start in zip(tensors, starts, strict=False)}
    writer = checkpoint.HuggingFaceStorageWriter(str(folder), files, save_distributed=True)
    writer.per_thread_copy_ahead = 0  # Copying ahead pins host memory that is never given back.
    file_system: Any = writer.fs
    file_system.create_stream = lambda path, mode: summing(Path(path))
    with _plain_errors():
        checkpoint.save(tensors, storage_writer=writer)


def shapes(folder: Path) -> dict[str, torch.Size]:
    """The shape of each of the text model's tensors that the folder holds."""
    return {name: shape for name, (_, shape) in _entries(folder).items()}


def load(tensors: dict[str, Tensor], folder: Path) -> None:
    """Loads the folder into `tensors`, in place."""
    if shapes(folder) != {name: tensor.shape for name, tensor in tensors.items()}:
        raise ValueError(f"{folder.name} does not hold this model's tensors")
    by_stored_name = {stored: tensors[name] for name, (stored, _) in _entries(folder).items()}
    with _plain_errors():
        reader = checkpoint.HuggingFaceStorageReader(str(folder))
        checkpoint.load(by_stored_name, storage_reader=reader)


def _entries(folder: Path) -> dict[str, tuple[str, torch.Size]]:
    """Each tensor's stored name and shape.

    It raises ValueError for a lost shard, whose rows torch would silently leave unread. In
    checkpoint format 1, some text models were saved inside the wrapper that also held their other
    towers, such as a vision tower.
    """
    stored = checkpoint.HuggingFaceStorageReader(str(folder)).read_metadata().state_dict_metadata
    wrapped = any(_WRAPPED in name for name in stored)
    found = {}
    for name, entry in stored.items():
        assert isinstance(entry, checkpoint.TensorStorageMetadata)
        if sum(chunk.sizes.numel() for chunk in entry.chunks) != entry.size.numel():
            raise ValueError(f"a shard of {name} is missing")
        if _WRAPPED in name or not (wrapped and name.startswith(("model.model.", "backbone."))):
            found[name.replace(_WRAPPED, ".")] = name, entry.size
    return found


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")  # One learner.
            yield
    except checkpoint.CheckpointException as error:  # It hides a full disk from `except OSError`.
        raise next(iter(error.failures.values()))[0] from error
