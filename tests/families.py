"""A tiny random model of each current family, saved in the layout that its publisher ships."""

from dataclasses import dataclass, field

import torch
import transformers

from tests.models import VOCABULARY

WINDOW = 6

_DENSE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
_WINDOWED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_GLM_EXPERTS = _EXPERTS | {"n_routed_experts": 4, "first_k_dense_replace": 1}
_QWEN_EXPERTS = _EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
_LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}
_GEMMA_4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": WINDOW,
    "global_head_dim": 16,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 3.0,
    "initializer_range": 0.1,
}
_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_QWEN_TOWER = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 32,
    "deepstack_visual_indexes": [0],
}


@dataclass(frozen=True)
class Family:
    model_type: str
    layers: str  # As the manual's table describes them.
    text: dict = field(default_factory=dict)
    tower: dict | None = None

    def build(self, **changes):
        text = _DENSE | self.text | changes
        torch.manual_seed(0)
        if self.tower is None:
            config = transformers.AutoConfig.for_model(self.model_type, **text)
            model = transformers.AutoModelForCausalLM.from_config(config)
        else:
            parts = {"text_config": text, "vision_config": dict(self.tower)}
            config = transformers.AutoConfig.for_model(self.model_type, **parts)
            model = transformers.AutoModelForImageTextToText.from_config(config)
        with torch.no_grad():  # A new model's are all zero, which would hide a fault.
            for name, tensor in model.state_dict().items():
                if name.endswith(("sinks", "bias", "gate.weight")):
                    tensor.normal_(std=0.3)
                if name.endswith("A_log"):  # So that a state outlasts a few tokens.
                    tensor.fill_(-3)
        return model.eval()

    def load_stock(self, folder):
        auto = "AutoModelForCausalLM" if self.tower is None else "AutoModelForImageTextToText"
        return getattr(transformers, auto).from_pretrained(folder, attn_implementation="eager")


FAMILIES = {
    "Qwen2 and 2.5": Family("qwen2", "Full attention"),
    "Qwen3": Family("qwen3", "Full attention"),
    "Llama": Family("llama", "Full attention", {"tie_word_embeddings": True}),
    "GLM-4": Family("glm4", "Full attention"),
    "SmolLM3": Family("smollm3", "Full attention", {"no_rope_layers": [1, 0]}),
    "Mistral": Family("mistral", "Sliding windows", {"sliding_window": WINDOW}),
    "Phi-3": Family("phi3", "Sliding windows", {"sliding_window": WINDOW}),
    "OLMo 3": Family("olmo3", "Sliding windows", _WINDOWED),
    "Gemma 2": Family(
        "gemma2",
        "Sliding windows, soft caps",
        _WINDOWED | {"attn_logit_softcapping": 0.3, "final_logit_softcapping": 2.0},
    ),
    "Gemma 3": Family("gemma3", "Sliding windows", _WINDOWED, _TOWER | {"image_size": 32}),
    "Gemma 4": Family(
        "gemma4",
        "Sliding windows, keys shared between layers",
        _GEMMA_4,
        _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
    ),
    "Mistral 3": Family(
        "mistral3",
        "Full attention",
        {"model_type": "mistral", "sliding_window": None},
        _TOWER | {"head_dim": 8},
    ),
    "Qwen3-VL": Family("qwen3_vl", "Full attention", {"rope_parameters": _MROPE}, _QWEN_TOWER),
    "Qwen3-MoE": Family("qwen3_moe", "Experts", _EXPERTS | {"num_experts": 4}),
    "Mixtral": Family("mixtral", "Experts", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "GLM-4.5": Family("glm4_moe", "Experts", _GLM_EXPERTS),
    "GLM-4.7-Flash": Family("glm4_moe_lite", "Experts, latent attention", _GLM_EXPERTS | _LATENT),
    "gpt-oss": Family(
        "gpt_oss",
        "Experts, sliding windows, sinks",
        _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    ),
    "Qwen3.5": Family("qwen3_5", "Recurrent layers", _DELTA_NET, _QWEN_TOWER),
    "Qwen3.5-MoE": Family(
        "qwen3_5_moe", "Recurrent layers, experts", _DELTA_NET | _QWEN_EXPERTS, _QWEN_TOWER
    ),
    "Qwen3-Next": Family("qwen3_next", "Recurrent layers, experts", _DELTA_NET | _QWEN_EXPERTS),
    "LFM2": Family("lfm2", "Convolution layers", {"layer_types": ["conv", "full_attention"]}),
}
