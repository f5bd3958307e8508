"""Log-probs and gradients on prefix trees, against stock transformers on plain rows."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from agent_trainer.gpu_check.bench import Bench
from agent_trainer.gpu_check.report import Finding
from agent_trainer.learner.networks import PolicyNetwork
from agent_trainer.learner.objective import per_token
from agent_trainer.learner.packing import pack
from agent_trainer.model import varlen
from agent_trainer.model.experts import follow_autocast
from agent_trainer.model.loading import CausalLM, load_model
from agent_trainer.model.precision import computing_in
from agent_trainer.model.trial import enable_trees
from agent_trainer.trajectory import Sample

_FLOAT32_LIMIT = 1e-3  # CUDA's convolutions round float32 to 10 bits.
_VOCABULARY = 64
_TINY = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.08,
    "bos_token_id": 1,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
_WINDOW = {"sliding_window": 12}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
# For each type of layer, an architecture that has it.
LAYER_TYPES: dict[str, tuple[str, dict[str, Any]]] = {
    "Full attention": ("qwen3", {}),
    "Sliding windows": ("mistral", _WINDOW),
    "Soft caps": ("gemma2", _WINDOW | {"attn_logit_softcapping": 0.5}),
    "Sinks": ("gpt_oss", _WINDOW | _EXPERTS | {"num_local_experts": 2}),
    "Experts": ("qwen3_moe", _EXPERTS | {"num_experts": 4}),
    "Recurrent layers": (
        "qwen3_5_text",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_num_key_heads": 1,
            "linear_num_value_heads": 2,
        },
    ),
    "Convolution layers": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
}


def real_shape(bench: Bench) -> Iterator[Finding]:
    """Compares trees with stock rows, on a model of the real size.

    Only the first and the last layer get gradients, which pass through all the others.
    """
    layers = bench.fitting_layers(bench.config("model.lora.rank=0"))
    yield Finding("Layers", f"{layers} of {bench.size.layers}")
    model = load_model(bench.model(layers), bench.device).requires_grad_(False)
    for index in (0, -1):
        model.base_model.layers[index].requires_grad_(True)
    width = model.config.hidden_size // model.config.num_attention_heads
    query = torch.empty(1, 1, width, dtype=torch.bfloat16, device=bench.device)
    fused = varlen.kernel_for(query, query) is not None
    yield Finding("Attention", "a variable-length kernel" if fused else "masked segments")
    yield from _compare(model, bench.samples(episodes=2), "", ["bfloat16"])


def layer_types(bench: Bench) -> Iterator[Finding]:
    samples = bench.samples(episodes=2, vocabulary=_VOCABULARY)
    for name, (architecture, changes) in LAYER_TYPES.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(architecture, **copy.deepcopy(_TINY | changes))
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        model = model.to(bench.device).eval()
        yield from _compare(model, samples, f"{name}. ", ["float32", "bfloat16"])


def _compare(
    model: CausalLM, samples: list[Sample], label: str, dtypes: Sequence[str]
) -> Iterator[Finding]:
    """Compares the log-probs and gradients of trees with those of stock rows in float32.

    In bfloat16, the error of stock rows shows how much rounding can explain.
    """
    [batch] = pack(samples, 2**20, True, model.device)
    scales = per_token(batch, [sample.advantages for sample in batch.samples])
    truth, rounded = (_on_rows(model, batch.samples, dtype) for dtype in ("float32", "bfloat16"))
    follow_autocast(model)
    if reason := enable_trees(model, 2**20):
        yield Finding(f"{label}Trial at start-up", reason, False)
        return
    for dtype in dtypes:
        logprobs = PolicyNetwork(model, dtype)(batch, 1.0)[0]
        (logprobs * scales).sum().backward()
        ours = _errors((logprobs.detach(), _take_gradient(model)), truth)
        value, limits = "log-probs {:.1e}, gradient {:.1e}".format(*ours), [_FLOAT32_LIMIT] * 2
        if dtype == "bfloat16":
            stock = _errors(rounded, truth)
            value += "; stock rows: {:.1e}, {:.1e}".format(*stock)
            limits = [3 * error + _FLOAT32_LIMIT for error in stock]
        passed = all(error <= limit for error, limit in zip(ours, limits, strict=True))
        yield Finding(f"{label}Relative error in {dtype}", value, passed)


def _on_rows(model: CausalLM, samples: Sequence[Sample], dtype: str) -> tuple[Tensor, Tensor]:
    found = []
    for sample in samples:
        ids = torch.tensor([sample.prompt_ids + sample.reply_ids], device=model.device)
        count = len(sample.reply_ids)
        with computing_in(dtype, model.device):
            logits = model(input_ids=ids[:, :-1], use_cache=False, logits_to_keep=count).logits[0]
        logprobs = logits.float().log_softmax(-1).gather(1, ids[0, -count:, None])[:, 0]
        (logprobs * logprobs.new_tensor(sample.advantages)).sum().backward()
        found.append(logprobs.detach())
    return torch.cat(found), _take_gradient(model)


def _take_gradient(model: CausalLM) -> Tensor:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
    model.zero_grad()
    return torch.cat([part.flatten() for part in parts])


def _errors(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> list[float]:
    return [float((a - e).norm() / e.norm()) for a, e in zip(actual, expected, strict=True)]
