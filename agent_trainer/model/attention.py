"""Attention over a prefix tree.

Shapes: B rows, N tokens, H heads, D head width, S segments, Q queries, K keys.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from agent_trainer.model import varlen
from agent_trainer.model.recurrence import Step, TreeRecurrence
from agent_trainer.model.scores import Scoring, attend_by_products
from agent_trainer.model.tree import Ints, Tree

PAIRS_PER_CALL = 2**22  # Query-key pairs. It bounds the masks and the scores of one call.
_WIDE_TILES = 192  # From this many queries on, torch's CPU kernel uses larger, faster tiles.
_LONG_BRANCH = 192  # Masking out this many keys for other queries costs more than another call.
_PAIRS_KEPT = 2**24  # A tree with more query-key pairs keeps neither masks nor gathered keys.


class TreeAttention:
    """Each node of the tree attends to its ancestors' keys and its own, and to no others.

    Cost grows with nodes x depth, never with nodes squared. The sampler computes only some nodes
    (`queries`) and keeps keys elsewhere (`slots`, by node). The learner reads the last layer at
    only some nodes (`outputs`).
    """

    def __init__(
        self,
        tree: Tree,
        device: torch.device,
        queries: Ints | None = None,
        slots: Ints | None = None,
        outputs: Ints | None = None,
    ) -> None:
        self._tree, self._device, self._slots, self._outputs = tree, device, slots, outputs
        self._queries = np.arange(len(tree.ids)) if queries is None else queries
        self._runs: dict[int | None, list[varlen.Runs]] = {}  # These two are by window.
        self._stacks: dict[int | None, list[_Stack]] = {}

    def attend(
        self, layer: int, query_BHND: Tensor, key: Tensor, value: Tensor, scoring: Scoring
    ) -> Tensor:
        return self.over(query_BHND, key[0].transpose(0, 1), value[0].transpose(0, 1), scoring)

    def recur(self, layer: int, step: Step, hidden_BND: Tensor) -> Tensor:
        return self._recurrence.run(step, hidden_BND)[0]

    def over(
        self, query_BHND: Tensor, key_NHD: Tensor, value_NHD: Tensor, scoring: Scoring
    ) -> Tensor:
        """Attention with keys and values that are laid out by slot."""
        query_NHD, window = query_BHND[0].transpose(0, 1), scoring.window
        layout = self._tree, self._queries, self._slots, window, self._device
        if scoring.is_plain and (kernel := varlen.kernel_for(query_NHD, value_NHD)):
            if window not in self._runs:
                self._runs[window] = varlen.runs_by_call(*layout)
            calls = [
                (runs.queries, partial(runs.attend, kernel, scoring.scale))
                for runs in self._runs[window]
            ]
            return _in_turn(calls, query_NHD, key_NHD, value_NHD, keep=len(calls) == 1)
        if window not in self._stacks:
            self._stacks[window] = _stacks(*layout)
        stacks = self._stacks[window]
        if _is_fused(query_NHD, scoring) and sum(stack.pairs for stack in stacks) <= _PAIRS_KEPT:
            return _at_once(stacks, query_NHD, key_NHD, value_NHD, scoring)
        calls = [(stack.queries, partial(stack.gather_and_attend, scoring)) for stack in stacks]
        return _in_turn(calls, query_NHD, key_NHD, value_NHD, keep=False)

    @cached_property
    def for_outputs(self) -> tuple[Tensor, "TreeAttention"] | None:
        """The nodes in `outputs`, and the attention of their queries alone."""
        if self._outputs is None:
            return None
        nodes = torch.from_numpy(self._outputs).to(self._device)
        return nodes, TreeAttention(self._tree, self._device, self._outputs)

    @cached_property
    def _recurrence(self) -> TreeRecurrence:
        return TreeRecurrence(self._tree, self._queries)


def _in_turn(
    calls: Sequence[tuple[int, Callable[..., Tensor]]],
    query_NHD: Tensor,
    key: Tensor,
    value: Tensor,
    keep: bool,
) -> Tensor:
    """Runs the calls in order, each on its own count of the queries.

    Without `keep`, the backward pass recomputes each call instead of storing its activations.
    """
    outputs = []
    for (_, call), query in zip(calls, query_NHD.split([n for n, _ in calls]), strict=True):
        if torch.is_grad_enabled() and not keep:
            call = partial(checkpoint, call, use_reentrant=False, preserve_rng_state=False)
        outputs.append(call(query, key, value))
    return torch.cat(outputs)[None]


def _at_once(
    stacks: list["_Stack"], query_NHD: Tensor, key: Tensor, value: Tensor, scoring: Scoring
) -> Tensor:
    """Attends with one gather for all stacks, since each gather costs a full-size gradient."""
    slots, counts = torch.cat([s.slots for s in stacks]), [len(s.slots) for s in stacks]
    parts = zip(
        stacks,
        query_NHD.split([stack.queries for stack in stacks]),
        key.index_select(0, slots).split(counts),
        value.index_select(0, slots).split(counts),
        strict=True,
    )
    return torch.cat([s.attend(s.kept_mask_S1QK, flat, scoring) for s, *flat in parts])[None]


def _is_fused(query: Tensor, scoring: Scoring) -> bool:
    """Whether to use torch's fused kernel with a mask, which is done only on a CPU.

    CUDA's masked kernels either repeat the keys of grouped heads, or plan each shape anew.
    """
    return scoring.is_plain and query.is_cpu


# Queries, and the nodes that any of them sees. The queries are neighbours in depth-first order,
# and may span several short branches, so that a bushy tree needs few kernel calls.
_Segment = tuple[Ints, Ints]


class _Stack:
    """Segments of one length, with their keys padded to one length too, for one kernel call."""

    def __init__(
        self,
        tree: Tree,
        segments: list[_Segment],
        slots: Ints | None,
        window: int | None,
        device: torch.device,
    ) -> None:
        queries_SQ = np.stack([queries for queries, _ in segments])
        keys_SK = np.full((len(segments), max(len(k) for _, k in segments)), segments[0][1][0])
        ends_SK = np.zeros_like(keys_SK)  # So no query sees the padding.
        for row, (_, keys) in enumerate(segments):
            keys_SK[row, : len(keys)], ends_SK[row, : len(keys)] = keys, tree.ends[keys]
        self.queries, self.pairs = queries_SQ.size, queries_SQ.size * keys_SK.shape[1]
        self.slots = torch.from_numpy(keys_SK if slots is None else slots[keys_SK]).flatten()
        self.slots, self._window = self.slots.to(device), window
        of_queries = np.stack([queries_SQ, tree.positions[queries_SQ]])
        of_keys = np.stack([keys_SK, tree.positions[keys_SK], ends_SK])
        self._of_queries = torch.from_numpy(of_queries).to(device)[:, :, None, :, None]
        self._of_keys = torch.from_numpy(of_keys).to(device)[:, :, None, None, :]

    @cached_property
    def kept_mask_S1QK(self) -> Tensor:
        """The cached mask. It is additive, as the kernel would convert others in every layer."""
        return torch.where(self._visible_S1QK(), 0.0, -torch.inf)

    def gather_and_attend(
        self, scoring: Scoring, query: Tensor, key: Tensor, value: Tensor
    ) -> Tensor:
        flat = [query, key.index_select(0, self.slots), value.index_select(0, self.slots)]
        return self.attend(self._visible_S1QK(), flat, scoring)

    def attend(self, mask_S1QK: Tensor, flat: list[Tensor], scoring: Scoring) -> Tensor:
        query, key, value = (x.unflatten(0, (len(mask_S1QK), -1)).transpose(1, 2) for x in flat)
        if _is_fused(query, scoring):
            grouped = query.shape[1] != key.shape[1]
            output_SHQD = functional.scaled_dot_product_attention(
                query, key, value, mask_S1QK, scale=scoring.scale, enable_gqa=grouped
            )
        else:
            output_SHQD = attend_by_products(query, key, value, mask_S1QK, scoring)
        return output_SHQD.transpose(1, 2).flatten(0, 1)

    def _visible_S1QK(self) -> Tensor:
        (query, query_position), (key, key_position, key_end) = self._of_queries, self._of_keys
        visible = (key <= query) & (query < key_end)
        if self._window:
            visible &= key_position > query_position - self._window
        return visible


def _stacks(
    tree: Tree, queries: Ints, slots: Ints | None, window: int | None, device: torch.device
) -> list[_Stack]:
    reach = np.minimum(tree.positions[queries], window or len(tree.ids))
    # Longer segments gather ancestors less often; shorter ones mask out less work.
    least = _WIDE_TILES if reach.mean() > 1.5 * _WIDE_TILES else 48
    length = int(np.clip(reach.mean() // 48 * 16, least, 1024))
    length = min(length, max(16, PAIRS_PER_CALL // int(reach.max() + length)))
    runs = np.split(queries, _ends_of_long_branches(tree, queries))
    parts = [run[start : start + length] for run in runs for start in range(0, len(run), length)]
    segments = [(part, _seen_by(tree, part, window)) for part in parts]
    return [_Stack(tree, alike, slots, window, device) for alike in _similar_runs(segments)]


def _ends_of_long_branches(tree: Tree, queries: Ints) -> Ints:
    """The indices of the queries that see far fewer keys than the one before, to start segments."""
    forks = np.minimum.reduceat(tree.positions[: queries[-1] + 1], queries[:-1] + 1)
    return np.flatnonzero(tree.positions[queries[:-1]] - forks >= _LONG_BRANCH) + 1


def _seen_by(tree: Tree, queries: Ints, window: int | None) -> Ints:
    nearby = np.flatnonzero(tree.ends[: queries[-1] + 1] > queries[0])
    nearby = nearby[queries[np.searchsorted(queries, nearby)] < tree.ends[nearby]]
    if window:
        nearby = nearby[tree.positions[nearby] > tree.positions[queries].min() - window]
    return nearby


def _similar_runs(segments: list[_Segment]) -> list[list[_Segment]]:
    """Groups neighbouring segments into kernel calls, while padding their keys wastes little."""
    runs: list[list[_Segment]] = []
    widest = total = 0
    for queries, keys in segments:
        widest, total = max(widest, len(keys)), total + len(keys)
        same_length = runs and len(runs[-1][0][0]) == len(queries)
        most = min(1.3 * total, PAIRS_PER_CALL / len(queries))
        if not same_length or widest * (len(runs[-1]) + 1) > most:
            runs.append([])
            widest = total = len(keys)
        runs[-1].append((queries, keys))
    return runs
