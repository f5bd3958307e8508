"""Tensors as a folder of safetensors files from each learner. Any number of them can load it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed import checkpoint

_FILE_BYTES = 2**31  # The library builds each file in host memory, twice over.


def save(tensors: dict[str, Tensor], folder: Path) -> None:
    starts = accumulate((tensor.nbytes for tensor in tensors.values()), initial=0)
    files = {name: 1 + start // _FILE_BYTES for name, start in zip(tensors, starts, strict=False)}
    writer = checkpoint.HuggingFaceStorageWriter(str(folder), files, save_distributed=True)
    writer.per_thread_copy_ahead = 0  # Copying ahead pins host memory that is never given back.
    with _plain_errors():
        checkpoint.save(tensors, storage_writer=writer)


def shapes(folder: Path) -> dict[str, torch.Size]:
    """What the folder holds. The library itself would leave a lost shard's rows unread."""
    metadata = checkpoint.HuggingFaceStorageReader(str(folder)).read_metadata()
    found = {}
    for name, entry in metadata.state_dict_metadata.items():
        assert isinstance(entry, checkpoint.TensorStorageMetadata)
        if sum(chunk.sizes.numel() for chunk in entry.chunks) != entry.size.numel():
            raise ValueError(f"a shard of {name} is missing")
        found[name] = entry.size
    return found


def load(tensors: dict[str, Tensor], folder: Path) -> None:
    """In place."""
    if shapes(folder) != {name: tensor.shape for name, tensor in tensors.items()}:
        raise ValueError(f"{folder.name} does not hold this model's tensors")
    with _plain_errors():
        checkpoint.load(tensors, storage_reader=checkpoint.HuggingFaceStorageReader(str(folder)))


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")  # One learner.
            yield
    except checkpoint.CheckpointException as error:  # It hides a full disk from `except OSError`.
        raise next(iter(error.failures.values()))[0] from error
