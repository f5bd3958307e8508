"""Weights between processes as files, and the check that they arrived."""

from collections.abc import Iterator
from pathlib import Path

from safetensors.torch import load_file, save_file

from agent_trainer.errors import UserError
from agent_trainer.model.weights import Checksums, Weights, chunks

CHUNK_BYTES = 2**28  # Small enough to hold whole, beside everything else.


def write_weights(weights: Weights, folder: Path) -> Iterator[Path]:
    """Writes the weights in chunks, and yields each file once it is written."""
    folder.mkdir(parents=True, exist_ok=True)
    on_host = ((name, tensor.cpu()) for name, tensor in weights)
    for index, chunk in enumerate(chunks(on_host, CHUNK_BYTES)):
        save_file(chunk, file := folder / f"{index:05}.safetensors")
        yield file


def read_weights(folder: Path) -> Weights:
    for file in sorted(folder.iterdir()):
        yield from load_file(file).items()


def check_arrival(sent: Checksums, held: Checksums, version: int) -> None:
    """Stops the run unless the sampler has each of the learner's tensors, bit for bit."""
    wrong = sorted(name for name in sent.keys() | held.keys() if sent.get(name) != held.get(name))
    if wrong:
        raise UserError(
            f"the weights of version {version} did not reach the sampler: {len(wrong)} tensor(s) "
            f"are missing or differ from the learner's, such as {wrong[0]}. The same command "
            "resumes. If this happens again, use sampler=native with cluster.learners=1 and "
            "cluster.samplers=0, where no weights are sent"
        )
