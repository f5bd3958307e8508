"""The memory that an update takes, and the micro-batch size that fits into what is free."""

from dataclasses import dataclass
from typing import Any

import torch

from agent_trainer.config.schema import LearnerConfig, ModelConfig
from agent_trainer.learner.learner import Passes
from agent_trainer.model.architecture import empty_model, kv_values_per_token, layer_matrices
from agent_trainer.model.arithmetic import experts_per_token
from agent_trainer.model.attention import PAIRS_PER_CALL
from agent_trainer.model.experts import experts_of, matrix_names
from agent_trainer.model.mixing import recurrent_layers
from agent_trainer.model.varlen import KEYS_PER_CALL

LEAST_TOKENS = 1024
_GPU_TOKENS = (32768, 16384, 8192, 4096, 2048, LEAST_TOKENS)
_CPU_TOKENS = _GPU_TOKENS[3:]  # On a CPU, matrix products are no faster on more tokens.
_USABLE_SHARE = 0.7  # The estimate can be a fifth too low, and memory fragments.
_HEAP_BYTES = 0.6e9  # What glibc's heap holds in an update beyond its tensors, as measured.
_GATHERS = 6  # How often a tree's attention gathers each key, typically.


@dataclass(frozen=True)
class Shape:
    """The sizes of a model that the estimate needs. All count values, and not bytes."""

    total: int
    in_layers: int
    adapter_per_rank: int
    activations: float  # What the backward pass needs, for one token in all layers.

    @classmethod
    def of(cls, architecture: Any) -> "Shape":
        model = empty_model(architecture)
        weights = ((n, p) for n, p in model.named_parameters() if not n.endswith("bias"))
        matrices = [matrix.shape for matrix in layer_matrices(weights)]
        experts = [getattr(e, m).shape for e in experts_of(model).values() for m in matrix_names(e)]
        chosen = experts_per_token(architecture)
        mixers = [mixer for _, mixer in recurrent_layers(model)]
        # About one input and one output of every matrix, and a sixth more for norms and gates.
        ends = sum(map(sum, matrices)) + chosen * sum(sum(shape[1:]) for shape in experts)
        scans = sum(40 * getattr(mixer, "value_dim", 0) for mixer in mixers)
        return cls(
            total=model.num_parameters(),
            in_layers=sum(shape.numel() for shape in matrices + experts),
            adapter_per_rank=sum(map(sum, matrices)) + sum(s[0] * sum(s[1:]) for s in experts),
            activations=7 / 6 * ends + _GATHERS * kv_values_per_token(architecture) + scans,
        )

    def trained(self, rank: int) -> int:
        return rank * self.adapter_per_rank if rank else self.total


@dataclass(frozen=True)
class UpdateMemory:
    model: ModelConfig
    architecture: Any
    shape: Shape
    learners: int
    on_gpu: bool

    def bytes(self, tokens: float, recomputes: bool) -> float:
        """The update's memory on each device, beside the weights and the optimizer's state."""
        architecture, shape, learners, on_gpu = (
            self.architecture,
            self.shape,
            self.learners,
            self.on_gpu,
        )
        size = getattr(torch, self.model.dtype).itemsize
        layers, is_full = architecture.num_hidden_layers, not self.model.lora.rank
        residual = architecture.hidden_size * (4 if is_full else size)
        token = size * shape.activations + (4 - size) * 4 * architecture.hidden_size * layers
        if recomputes:  # A CPU also keeps each attention's output.
            token = 2 * token / layers + (1 if on_gpu else 2) * residual * layers
        needed = (
            tokens * token + 4 * shape.trained(self.model.lora.rank) / learners
        )  # With the gradients.
        if on_gpu:  # One call's scores, or its gathered keys with their gradients.
            keys = min(KEYS_PER_CALL, 64 * tokens) * kv_values_per_token(architecture) / layers
            scores = min(PAIRS_PER_CALL, tokens**2) * getattr(
                architecture, "num_attention_heads", 0
            )
            needed += max(2 * size * keys, 12 * scores)
        else:
            needed += min(_HEAP_BYTES, needed)
        if learners > 1:  # The embeddings and two layers are whole at a time, with their gradients.
            whole = shape.total - shape.in_layers + 2 * shape.in_layers / layers
            needed += (size + (4 if is_full else 0)) * whole
        elif size == 2 and is_full:  # Autocast's copies.
            needed += 2 * shape.total
        return needed

    def fitting(self, wanted: LearnerConfig, longest: int, free_bytes: float) -> Passes:
        """Resolves the learner's `auto` settings to the largest micro-batch that fits.

        Recomputation is chosen only if no size fits without it. A sample of `longest` tokens cannot
        be split. If nothing fits, this gives the smallest size.
        """
        tokens, recomputes = wanted.micro_batch_tokens, wanted.recompute_activations
        sizes = (_GPU_TOKENS if self.on_gpu else _CPU_TOKENS) if tokens == "auto" else (tokens,)
        ways = (False, True) if recomputes == "auto" else (recomputes,)
        choices = [Passes(size, way) for way in ways for size in sizes]
        for one in choices:
            if self.bytes(max(one.tokens, longest), one.recomputes) <= _USABLE_SHARE * free_bytes:
                return one
        return choices[-1]
