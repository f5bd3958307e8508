"""Loads a causal language model, its tokenizer and its config."""

import inspect
import json
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download, try_to_load_from_cache
from safetensors import SafetensorError
from torch import Tensor
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from agent_trainer.errors import UserError, one_line
from agent_trainer.model.architecture import text_architecture
from agent_trainer.model.products import linear, use_fastest_products
from agent_trainer.model.sharding import ALONE, Ranks
from agent_trainer.store.adapters import base_of

transformers.logging.disable_progress_bar()

# transformers types its Auto classes too loosely for a stricter name to check anything.
CausalLM = Any
Tokenizer = Any

# Where a checkpoint with a vision tower keeps its language model, in the two layouts in use.
_TEXT_NAMES = {
    r"^model\.language_model\.": "model.",
    r"^language_model\.model\.": "model.",
    r"^language_model\.lm_head\.": "lm_head.",
}


def _from_pretrained(auto_class: Any, path: str | Path, **options: Any) -> Any:
    if str(path).startswith(("/", ".")) and not Path(path).is_dir():
        raise UserError(f"there is no model folder at {path}: correct model.path")
    try:
        return auto_class.from_pretrained(path, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
        raise UserError(
            f"cannot load a model from {path}: model.path must be a hub name or a folder with a "
            f"causal language model and its tokenizer. {one_line(error)[:250]}"
        ) from error


def load_tokenizer(path: str | Path) -> Tokenizer:
    """Loads the tokenizer. An adapter's folder that has none uses that of its base."""
    own = Path(path, "tokenizer_config.json").exists()
    return _from_pretrained(transformers.AutoTokenizer, path if own else base_of(path))


def check_same_tokens(path: str, policy: str | Path) -> None:
    """Raises `UserError` unless the policy's token ids mean the same to the model at `path`."""
    theirs, ours = (load_tokenizer(one).get_vocab() for one in (path, policy))
    if any(theirs.get(token) != index for token, index in ours.items()):
        raise UserError(
            f"{path} has another tokenizer than the policy, so it cannot score the policy's "
            "tokens: choose a model of the same family"
        )


def load_model_config(path: str | Path) -> Any:
    """The config of the text model."""
    try:
        return text_architecture(_published_config(path))
    except ValueError as error:
        raise UserError(f"cannot load {path} as a text model: {error}") from error


def has_towers(path: str | Path) -> bool:
    """Whether the checkpoint holds more than its text model, such as a vision tower."""
    config = _published_config(path)
    return config.get_text_config() is not config


def is_quantised(path: str | Path) -> bool:
    return bool(getattr(_published_config(path), "quantization_config", None))


def _published_config(path: str | Path) -> Any:
    return _from_pretrained(transformers.AutoConfig, base_of(path))


def fetch_weights(name: str) -> str:
    """Downloads all that loading needs into the hub's cache, and returns the folder."""
    wanted = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
    try:
        folder = snapshot_download(name, allow_patterns=wanted, ignore_patterns="*/*")
    except Exception as error:  # Each release of the hub's client has its own kinds.
        raise UserError(
            f"cannot download {name}: run this where the hub can be reached. "
            f"{one_line(error)[:250]}"
        ) from error
    if not any(Path(folder).glob("*.safetensors")):
        raise UserError(f"{name} has no safetensors weights: get them with `hf download {name}`")
    return folder


def folder_of(name: str) -> Path:
    """Where the hub's cache keeps the present revision of a model."""
    _published_config(name)
    return Path(str(try_to_load_from_cache(name, "config.json"))).parent


def weights_are_at_hand(path: str) -> bool:
    """Whether a model loads with no download: it is a folder, or it is in the hub's cache."""
    if Path(path := base_of(path)).is_dir():
        return True
    single, index = (
        try_to_load_from_cache(path, f"model.safetensors{end}") for end in ("", ".index.json")
    )
    if not isinstance(index, str):
        return isinstance(single, str)
    shards = set(json.loads(Path(index).read_bytes())["weight_map"].values())
    return all(Path(index).with_name(shard).exists() for shard in shards)


def load_end_ids(path: str | Path) -> list[int]:
    """The tokens that the model's publisher names as ending a reply."""
    try:
        ends = transformers.GenerationConfig.from_pretrained(base_of(path)).eos_token_id
    except OSError:  # That file is optional.
        ends = getattr(load_model_config(path), "eos_token_id", None)
    return [ends] if isinstance(ends, int) else list(ends or ())


def load_model(
    path: str | Path, device: torch.device, dtype: str = "float32", ranks: Ranks = ALONE
) -> CausalLM:
    """Loads the text model, in evaluation mode: dropout would make learner and sampler differ.

    Given an adapter's folder, this loads the base. Each of several learners reads only its own
    share of every weight, and `Ranks.shard` then makes the model usable.
    """
    path, config = base_of(path), load_model_config(path)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(
            f"{path} is a {config.model_type}: model.path must be a causal language model"
        )
    stock = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    options: dict[str, Any] = {"config": config, "dtype": getattr(torch, dtype)}
    if device.type == "cuda" and not ranks.mesh:  # So that the host never holds it whole.
        options["device_map"] = {"": torch.cuda.current_device()}
    if towers := has_towers(path):
        options["key_mapping"] = _TEXT_NAMES
    if quantised := is_quantised(path):
        config.quantization_config = _dequantising(path)
    verbosity = transformers.logging.get_verbosity()
    if towers:  # transformers would list each of the towers' weights as unexpected.
        transformers.logging.set_verbosity_error()
    try:
        model, report = _from_pretrained(
            ranks.loading_shares(stock), path, output_loading_info=True, **options
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"{path} has no weights for {', '.join(missing[:3])}, which would be left random: "
            "model.path must be a whole causal language model"
        )
    model.__class__ = stock
    if model.base_model is model:  # Llama 4 gives a wrong name for its backbone.
        model.base_model_prefix = "model"
    _forget_the_source(model, quantised)
    if dtype == "float32":
        model.float()  # Some quantised formats expand to bfloat16 whatever is asked for.
    use_fastest_products(model.to(device))
    return model.eval()


def _dequantising(path: str) -> dict[str, Any]:
    """The quantisation settings that expand a checkpoint as it loads, since training needs that."""
    settings = _published_config(path).quantization_config
    kind = AUTO_QUANTIZATION_CONFIG_MAPPING.get(settings.get("quant_method"), object)
    if "dequantize" not in inspect.signature(kind).parameters:
        raise UserError(
            f"{path} is quantised in a format that transformers cannot expand: set model.path to "
            "the unquantised model, or evaluate this one with sampler=vllm"
        )
    return settings | {"dequantize": True}


def _forget_the_source(model: CausalLM, was_quantised: bool) -> None:
    """Drops what the model remembers of its checkpoint, so that it saves as a plain text model."""
    if hasattr(model.config, "quantization_config"):
        del model.config.quantization_config
    if was_quantised or any(
        "language_model" in str(step.source_patterns) for step in model._weight_conversions
    ):
        model._weight_conversions = None  # transformers then goes by the architecture.


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("model.device=cuda, but torch sees no GPU here: set model.device=auto")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def head_logits(model: CausalLM, hidden: Tensor) -> Tensor:
    return adjust_logits(model, linear(hidden, *model.get_output_embeddings().parameters()))


def adjust_logits(model: CausalLM, logits: Tensor) -> Tensor:
    """The scaling and capping that some architectures add to their output head."""
    config = model.config.get_text_config()
    scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
    if scale != 1:
        logits = logits * scale
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = cap * torch.tanh(logits / cap)
    return logits
