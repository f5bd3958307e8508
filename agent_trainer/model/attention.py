"""Attention over a prefix tree, plugged in through transformers' attention interface.

Shapes: B rows, N tokens, H heads, D head width, S segments, Q queries, K keys.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from agent_trainer.model import flash
from agent_trainer.model.tree import Ints, Tree

IMPLEMENTATION = "agent_trainer"

# (layer, query_BHND, key_BHND, value_BHND, scale) -> output_BNHD
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def hidden_states(
    backbone: nn.Module, ids_BN: Tensor, positions_BN: Tensor, attend: Attend
) -> Tensor:
    """Run a stock backbone with `attend` in place of its attention."""
    unused_mask = torch.empty(0, 0, 0, 0)  # Given four dimensions, transformers builds no mask.
    output = backbone(
        input_ids=ids_BN,
        position_ids=positions_BN,
        attention_mask=unused_mask,
        use_cache=False,
        attend=attend,
    )
    return output.last_hidden_state


def _dispatch(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    attend: Attend | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    if attend is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    # Under autocast, rotary embeddings leave these two wider than the values.
    return attend(module.layer_idx, query.to(value.dtype), key.to(value.dtype), value, scale), None


AttentionInterface.register(IMPLEMENTATION, _dispatch)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)


class TreeAttention:
    """Each segment of the tree attends to its ancestors' keys and its own, and to no others.

    A segment is a run of nodes in depth-first order. It may span several short branches, so that
    a bushy tree needs few kernel calls. Cost grows with nodes x depth, never with nodes squared.

    The sampler computes only some nodes (`queries`) and keeps keys elsewhere (`slots`, by node).
    """

    def __init__(
        self,
        tree: Tree,
        device: torch.device,
        queries: Ints | None = None,
        slots: Ints | None = None,
    ) -> None:
        self._tree, self._device, self._slots = tree, device, slots
        self._queries = np.arange(len(tree.ids)) if queries is None else queries

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        return self.over(query, key[0].transpose(0, 1), value[0].transpose(0, 1), scale)

    def over(self, query_BHND: Tensor, key_NHD: Tensor, value_NHD: Tensor, scale: float) -> Tensor:
        query_NHD = query_BHND[0].transpose(0, 1)
        if (kernel := flash.kernel_for(query_NHD)) and self._runs.compact:
            return self._runs.attend(kernel, query_NHD, key_NHD, value_NHD, scale)[None]
        # One gather and one split for all segments: a slice each would cost a full-size gradient.
        keys, masks = self._segments
        key_counts = [mask.shape[0] * mask.shape[3] for mask in masks]
        parts = zip(
            masks,
            query_NHD.split([mask.shape[0] * mask.shape[2] for mask in masks]),
            key_NHD.index_select(0, keys).split(key_counts),
            value_NHD.index_select(0, keys).split(key_counts),
            strict=True,
        )
        return torch.cat([_attend(mask, flat, scale) for mask, *flat in parts])[None]

    @cached_property
    def _runs(self) -> flash.Runs:
        return flash.Runs(self._tree, self._queries, self._slots, self._device)

    @cached_property
    def _segments(self) -> tuple[Tensor, list[Tensor]]:
        """Where to gather all segments' keys, and a mask for each stack of segments."""
        tree, queries = self._tree, self._queries
        # Longer segments gather ancestors less often; shorter ones mask out less work.
        length = int(np.clip(tree.positions[queries].mean() // 48 * 16, 48, 1024))
        segments = [_Segment(tree, queries[i : i + length]) for i in range(0, len(queries), length)]
        stacks = [_stack(batch) for batch in _similar_runs(segments)]
        keys = np.concatenate([nodes.ravel() for nodes, _ in stacks])
        keys = keys if self._slots is None else self._slots[keys]
        masks = [torch.from_numpy(mask).to(self._device) for _, mask in stacks]
        return torch.from_numpy(keys).to(self._device), masks


def _attend(mask_S1QK: Tensor, flat: list[Tensor], scale: float) -> Tensor:
    query, key, value = (part.unflatten(0, (len(mask_S1QK), -1)).transpose(1, 2) for part in flat)
    if query.is_cuda:  # The CUDA kernel that takes a mask does not take grouped heads.
        repeats = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
    output_SHQD = functional.scaled_dot_product_attention(
        query, key, value, mask_S1QK, scale=scale, enable_gqa=query.shape[1] != key.shape[1]
    )
    return output_SHQD.transpose(1, 2).flatten(0, 1)


class _Segment:
    def __init__(self, tree: Tree, queries: Ints) -> None:
        nearby = np.flatnonzero(tree.ends[: queries[-1] + 1] > queries[0])
        visible_QK = (nearby <= queries[:, None]) & (queries[:, None] < tree.ends[nearby])
        used = visible_QK.any(0)
        self.keys, self.visible_QK = nearby[used], visible_QK[:, used]


def _similar_runs(segments: list[_Segment]) -> list[list[_Segment]]:
    """Neighbours go in one kernel call while padding their keys wastes little."""
    runs: list[list[_Segment]] = []
    widest = total = 0
    for segment in segments:
        queries, keys = segment.visible_QK.shape
        widest, total = max(widest, keys), total + keys
        same_length = runs and len(runs[-1][0].visible_QK) == queries
        if not same_length or widest * (len(runs[-1]) + 1) > 1.3 * total:
            runs.append([])
            widest = total = keys
        runs[-1].append(segment)
    return runs


def _stack(segments: list[_Segment]) -> tuple[Ints, np.ndarray]:
    """Key nodes (S, K) and an additive mask (S, 1, Q, K), which all layers share."""
    width = max(len(segment.keys) for segment in segments)
    keys = np.full((len(segments), width), segments[0].keys[0])
    visible = np.zeros((len(segments), 1, len(segments[0].visible_QK), width), bool)
    for i, segment in enumerate(segments):
        keys[i, : len(segment.keys)] = segment.keys
        visible[i, 0, :, : len(segment.keys)] = segment.visible_QK
    return keys, np.where(visible, np.float32(0), np.float32("-inf"))
