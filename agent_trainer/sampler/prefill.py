"""Computes the tokens of new prompts that the cache lacks, as one tree."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from agent_trainer.model.attention import TreeAttention
from agent_trainer.model.loading import CausalLM
from agent_trainer.model.mixing import hidden_states
from agent_trainer.model.recurrence import State, Step, TreeRecurrence
from agent_trainer.model.scores import Scoring
from agent_trainer.model.tree import Ints, Tree, build_tree
from agent_trainer.sampler.kv_cache import KVCache
from agent_trainer.trajectory import Ids

PREFILL_TOKENS = 2048


def prefill(
    model: CausalLM, cache: KVCache, sequences: list[Ids], is_recurrent: bool
) -> list[list[int]]:
    """Computes what the cache lacks of the sequences, and returns each one's slots in it."""
    tree = build_tree(sequences)
    slots, fresh = np.empty(len(tree.ids), np.int64), np.zeros(len(tree.ids), bool)
    paths: list[list[int]] = [[] for _ in sequences]
    stops: set[int] = set()  # The nodes whose states are kept, besides those where the tree forks.
    for sequence, nodes, path in zip(sequences, tree.paths, paths, strict=True):
        known = len(sequence) - cache.claim(path, sequence)
        if is_recurrent:
            stops.update([*nodes[:known][-1:], *nodes[-1:]])
            known = cache.states.covered(path)
        slots[nodes], fresh[nodes[known:]] = path, True
    queries = np.flatnonzero(fresh)
    if is_recurrent:  # A branch may come in a later pass than its parent.
        parents = tree.parents()[queries]
        stops.update(parents[parents != queries - 1])
    for start in range(0, len(queries), PREFILL_TOKENS):  # Ancestors always come first.
        part = queries[start : start + PREFILL_TOKENS]
        ids, positions = (
            torch.from_numpy(array[part])[None].to(model.device)
            for array in (tree.ids, tree.positions)
        )
        mixing = _Prefill(cache, tree, part, slots, stops, model.device)
        with suppress(_CacheIsFilled):
            hidden_states(model.base_model, ids, positions, mixing)
    return paths


class _CacheIsFilled(Exception):
    """Ends a pass at the last layer's keys and values, since nothing reads that layer's output."""


class _Prefill:
    """One forward pass, which reads earlier tokens from the cache and adds its own."""

    def __init__(
        self,
        cache: KVCache,
        tree: Tree,
        queries: Ints,
        slots: Ints,
        stops: Collection[int],
        device: torch.device,
    ) -> None:
        # The last layer is known after one whole pass. A recurrent model may have states after it.
        self._last_layer = None if stops else next(reversed(cache.layers), None)
        self._cache, self._tree, self._queries = cache, tree, queries
        self._slots, self._stops = slots, stops
        self._attention = TreeAttention(tree, device, queries, slots)
        self._destinations = torch.from_numpy(slots[queries]).to(device)

    def attend(
        self, layer: int, query_BHND: Tensor, key: Tensor, value: Tensor, scoring: Scoring
    ) -> Tensor:
        cache = self._cache
        cache.write(layer, self._destinations, key[0].transpose(0, 1), value[0].transpose(0, 1))
        if layer == self._last_layer:
            raise _CacheIsFilled
        return self._attention.over(query_BHND, *cache.layers[layer], scoring)

    def recur(self, layer: int, step: Step, hidden_BND: Tensor) -> Tensor:
        states = self._cache.states

        def known(node: int) -> State:
            return states.get(int(self._slots[node]))[layer] if node >= 0 else {}

        output, after = self._recurrence.run(step, hidden_BND, known)
        for node, state in after.items():
            states.put(int(self._slots[node]), layer, state)
        return output

    @cached_property
    def _recurrence(self) -> TreeRecurrence:
        return TreeRecurrence(self._tree, self._queries, self._stops)
