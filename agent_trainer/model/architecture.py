"""What follows from a model's config alone, with no weights."""

from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import nn
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from agent_trainer.model.mixing import recurrent_layers


def text_architecture(config: Any) -> Any:
    """The config of a checkpoint's causal language model, without any vision or other tower."""
    text = config.get_text_config()
    if text is config:
        return config
    if text.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        text = _without_image_positions(text)
    text.tie_word_embeddings = getattr(config, "tie_word_embeddings", False) or getattr(
        text, "tie_word_embeddings", False
    )
    return text


def _without_image_positions(text: Any) -> Any:
    """The config of the plain text model that matches a family's `_vl` text model.

    They differ in the position axes for images. On text all the axes agree, which gives the plain
    rotary embedding.
    """
    plain = text.model_type.partition("_vl")[0] + ("_moe" if "_moe" in text.model_type else "")
    if "_vl" not in text.model_type or plain not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise ValueError(f"transformers has no causal language model for {text.model_type}")
    values = {key: value for key, value in text.to_dict().items() if key != "model_type"}
    rope = values["rope_parameters"].items()
    values["rope_parameters"] = {key: value for key, value in rope if not key.startswith("mrope")}
    return transformers.AutoConfig.for_model(plain, **values)


def empty_model(architecture: Any) -> Any:
    """The model on the meta device, so its weights have shapes but no storage."""
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(architecture)


def kv_values_per_token(architecture: Any) -> int:
    """How many numbers a cache holds for one token, if it keeps every layer's keys and values."""
    count = architecture.num_hidden_layers
    types = getattr(architecture, "layer_types", None) or ["full_attention"] * count
    varies = getattr(architecture, "is_heterogeneous", False)
    return sum(
        _kv_values(architecture.per_layer_config[index] if varies else architecture)
        for index, kind in enumerate(types[:count])
        if kind.endswith("attention") and kind != "linear_attention"
    )


def _kv_values(layer: Any) -> int:
    if not (heads := getattr(layer, "num_attention_heads", None)):
        return 0
    width = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    widths = (getattr(layer, name, None) or width for name in ("qk_head_dim", "v_head_dim"))
    return (getattr(layer, "num_key_value_heads", None) or heads) * sum(widths)


def recurrent_state_bytes(architecture: Any) -> int:
    """The bytes that the recurrent layers' state takes for one sequence, in float32."""
    mixers = (mixer for _, mixer in recurrent_layers(empty_model(architecture)))
    return 4 * sum(getattr(m, "value_dim", 0) * getattr(m, "head_k_dim", 0) for m in mixers)


def layer_matrices(parameters: Iterable[tuple[str, nn.Parameter]]) -> list[nn.Parameter]:
    """The matrices inside the numbered layers; not embeddings, heads, norms or biases."""
    return [p for name, p in parameters if p.ndim == 2 and any(map(str.isdigit, name.split(".")))]
