"""Which weights a run loads first: a checkpoint's, a named model's, or a new tiny model's."""

import logging
from pathlib import Path

from agent_trainer.config.schema import Config
from agent_trainer.config.schema.algo import LOSSES
from agent_trainer.data.conversations import conversation_texts
from agent_trainer.data.task import Task, with_variants
from agent_trainer.model.loading import load_tokenizer
from agent_trainer.model.tiny import build_tiny
from agent_trainer.store.adapters import adapter_in_place_of, adapter_settings, base_of, is_adapter
from agent_trainer.store.atomic import explaining
from agent_trainer.store.checkpoints import Checkpoint, find_checkpoint

_log = logging.getLogger(__name__)


def named_model(path: str) -> str:
    """Resolves a model's name. A hub name stays; a run or checkpoint gives the model in it."""
    local = Path(path).expanduser()
    if not local.exists():
        return str(local.resolve()) if len(local.parts) > 2 else path  # No hub name is that deep.
    checkpoint = find_checkpoint(local.resolve())
    return str(checkpoint.model if checkpoint else local.resolve())


async def initial_model(
    config: Config, tasks: list[Task], scratch: Path, checkpoint: Checkpoint | None = None
) -> str:
    if checkpoint:
        checkpoint.verify()
        users = not config.algo.has_built_in_advantage or config.algo.surrogate not in LOSSES
        reads_reference = (
            users or config.algo.kl_coef or config.model.lora.rank or config.samplers_apart
        )
        if reads_reference and checkpoint.state.warm_start_step is None:
            checkpoint.verify_reference()
    if checkpoint and not config.model.lora.rank:
        return str(checkpoint.model)
    if checkpoint and is_adapter(checkpoint.adapter):
        return base_of(checkpoint.adapter)
    if checkpoint and checkpoint.state.warm_start_step is None:
        return str(checkpoint.reference)  # In format 1, these are the weights beneath the adapter.
    if config.model.path:
        path = Path(name := named_model(config.model.path))
        if path.name in ("model", "adapter") and (owner := find_checkpoint(path)):
            if adapter_in_place_of(path, config.model.dtype):
                name = str(path := _without_rounding(config, owner))
            owner.verify(f"{path.name}/")
        return name
    assert config.model.tiny is not None
    max_tokens = config.rollout.max_context_tokens
    texts, tokenizer = [], None
    if config.algo.teacher:  # The teacher could not score the tokens of a newly fitted tokenizer.
        tokenizer = load_tokenizer(named_model(config.algo.teacher.path))
    else:
        texts = [text for task in with_variants(tasks) for text in await task._texts()]
        texts += conversation_texts(config.warm_start.data)
    with explaining(scratch):
        build_tiny(scratch, texts, config.model.tiny, max_tokens, config.run.seed, tokenizer)
    return str(scratch)


def _without_rounding(config: Config, checkpoint: Checkpoint) -> Path:
    """A LoRA checkpoint's adapter if the run can use it, or else its merged model.

    The adapter is better, since rounding the merged model to bfloat16 loses much of it.
    """
    stored, lora = adapter_settings(checkpoint.adapter), config.model.lora
    if not config.trains or (stored["r"], stored["lora_alpha"]) == (lora.rank, lora.alpha):
        return checkpoint.adapter
    if lora.rank:
        _log.warning(
            "rounding this merged model to bfloat16 loses much of a small adapter: train with its "
            "own rank and alpha, or start from the output of `agent-trainer merge --dtype bfloat16`"
        )
    return checkpoint.model
