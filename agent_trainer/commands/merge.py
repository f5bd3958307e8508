"""`agent-trainer merge`: an adapter and its base as one stock model."""

import argparse
import tempfile
from pathlib import Path

import torch

from agent_trainer import console
from agent_trainer.errors import UserError
from agent_trainer.model.adapter_files import load_policy
from agent_trainer.model.loading import load_tokenizer
from agent_trainer.model.weights import plain_weights, save_model
from agent_trainer.store.adapters import is_adapter
from agent_trainer.store.atomic import explaining
from agent_trainer.store.checkpoints import find_checkpoint
from agent_trainer.store.checksums import write_checksums


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="a run folder, a checkpoint or an adapter")
    parser.add_argument("target", type=Path, help="a new folder for the model")
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16"],
        default="float32",
        help="float32 is exact. bfloat16 takes half the space, and is rounded without bias",
    )


def run(options: argparse.Namespace) -> int:
    merge(options.source, options.target, options.dtype)
    return 0


def merge(source: Path, target: Path, dtype: str) -> None:
    """Writes a merged model. `source` is an adapter, a checkpoint, or a run for its newest one."""
    source, target = source.expanduser().resolve(), target.expanduser().resolve()
    checkpoint = find_checkpoint(source)
    adapter = checkpoint.adapter if checkpoint else source
    if not is_adapter(adapter):
        whole = f" The whole model is {checkpoint.model}." if checkpoint else ""
        raise UserError(
            f"{source} has no adapter in peft's format: give a LoRA run or its checkpoint.{whole}"
        )
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise UserError(f"{target} exists already: name a new folder")
    if checkpoint:
        checkpoint.verify("adapter/")
    model = load_policy(adapter, torch.device("cpu"), dtype)
    with explaining(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".merging") as scratch:
            save_model(model, plain_weights(model, dtype), draft := Path(scratch, "model"), True)
            load_tokenizer(adapter).save_pretrained(draft)
            write_checksums(draft)
            draft.replace(target)
    console.say(f"The merged model is in {console.shown(target)}.")
