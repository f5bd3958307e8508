"""An adapter as a folder in peft's format, which peft, transformers and vLLM all load."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from agent_trainer.errors import UserError, one_line
from agent_trainer.model.loading import CausalLM, load_model
from agent_trainer.model.lora import adapter_weights, base_weights, has_adapter, inject
from agent_trainer.model.sharding import ALONE, Ranks, sharded_like, whole
from agent_trainer.model.weights import Weights, checksum, frozen_weights, write_tensors
from agent_trainer.store.adapters import (
    SETTINGS_FILE,
    WEIGHTS_FILE,
    adapter_settings,
    base_of,
    is_adapter,
)

_BASE_CHECKSUM = "base_checksum.txt"
_MERGE_WITH_PEFT = "merge it with peft's merge_and_unload(), and set model.path to the result"
_EXTRAS = (
    *("use_dora", "modules_to_save", "lora_bias"),
    *("trainable_token_indices", "alora_invocation_tokens"),
)
# The other ways to start an adapter, such as PiSSA, also change the weights beneath it.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


def load_policy(
    path: str | Path, device: torch.device, dtype: str = "float32", ranks: Ranks = ALONE
) -> CausalLM:
    """The model at `path`. If that is an adapter's folder, its base with the adapter on it."""
    model = load_model(path, device, dtype, ranks)
    if is_adapter(path):
        load_adapter(model, path)
        check_base(path, base_checksum(model))
    return model


def whole_adapter(model: Any) -> Weights:
    return ((name, whole(p.detach())) for name, p in adapter_weights(model).items())


def stored_adapter(folder: str | Path) -> Weights:
    try:
        return iter(load_file(Path(folder, WEIGHTS_FILE)).items())
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot read the adapter in {folder}: {one_line(error)[:200]}") from error


def base_checksum(model: Any) -> str:
    """One number for the frozen weights. It is the same in float32 and in bfloat16."""
    return str(sum(checksum(t.bfloat16()) for _, t in frozen_weights(model) if t.ndim > 1))


def write_adapter(
    tensors: Mapping[str, Tensor],
    settings: Mapping[str, Any],
    folder: Path,
    base: str,
    checksum: str | None = None,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    on_host = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    write_tensors(on_host, folder / WEIGHTS_FILE)
    if checksum:
        (folder / _BASE_CHECKSUM).write_text(checksum + "\n")
    settings = {**settings, "base_model_name_or_path": base, "inference_mode": True}
    (folder / SETTINGS_FILE).write_text(json.dumps(settings, indent=1, default=sorted) + "\n")


@torch.no_grad()
def load_adapter(model: Any, folder: str | Path) -> None:
    """Loads the folder into the model's adapter. A model that has none gets the folder's kind."""
    settings, kind = adapter_settings(folder), _plain_lora(folder)
    if not has_adapter(model):
        inject(model, kind)
    stored, ours = dict(stored_adapter(folder)), adapter_weights(model)
    if others := sorted(stored.keys() ^ ours.keys()):
        raise UserError(
            f"the adapter in {folder} is on other layers than this run would adapt, such as "
            f"{others[0]}: {_MERGE_WITH_PEFT}"
        )
    same_shapes = all(stored[name].shape == parameter.shape for name, parameter in ours.items())
    scaling = ("lora_alpha", "use_rslora", "alpha_pattern")
    if not same_shapes or any(
        (settings.get(key) or None) != (model.adapter_settings[key] or None) for key in scaling
    ):
        raise UserError(
            f"the adapter in {folder}, of rank {settings.get('r')} and alpha "
            f"{settings.get('lora_alpha')}, is not the one that this run trains: set model.lora "
            "to match, or make a whole model of it first with `agent-trainer merge`, whose --dtype "
            "should be this run's model.dtype"
        )
    for name, parameter in ours.items():
        parameter.copy_(sharded_like(stored[name].to(parameter.device, torch.float32), parameter))


def check_base(folder: str | Path, found: str) -> None:
    """Refuses a base that is no longer the one that an adapter of ours was trained on."""
    stored = Path(folder, _BASE_CHECKSUM)
    if stored.exists() and stored.read_text().strip() != found:
        raise UserError(
            f"the weights of {base_of(folder)} have changed since the adapter in {folder} was "
            "trained on them: put the earlier weights back"
        )


@torch.no_grad()
def load_merged(path: str | Path, device: torch.device, ranks: Ranks = ALONE) -> CausalLM:
    """A stock model with any adapter merged. It is float32, which keeps what the adapter adds."""
    model = load_policy(path, device, "float32", ranks)
    if not has_adapter(model):
        return model
    for _, tensor, delta in base_weights(model):
        if delta:
            tensor.add_(sharded_like(delta(), tensor))
    for name, module in list(model.named_modules()):
        if hasattr(module, "lora_B") and ".base_layer" not in name:
            model.set_submodule(name, module.get_base_layer())
    del model.peft_config, model.adapter_settings
    return model.requires_grad_(True)


def _plain_lora(folder: str | Path) -> Any:
    import peft

    settings = peft.PeftConfig.from_pretrained(str(folder))
    if (
        not isinstance(settings, peft.LoraConfig)
        or any(getattr(settings, name, None) for name in _EXTRAS)
        or settings.init_lora_weights not in _PLAIN_STARTS
    ):
        raise UserError(f"{folder} is more than a plain LoRA adapter: {_MERGE_WITH_PEFT}")
    settings.init_lora_weights = True  # The stored weights replace these.
    return settings
