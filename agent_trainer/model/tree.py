"""Token sequences packed as a prefix tree, so that a shared prefix is stored once."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent_trainer.trajectory import Ids

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Tree:
    """A prefix tree with a node for each token, in depth-first order.

    In that order a node's descendants follow it without a gap, so node `q` attends to node `k`
    exactly when `k <= q < ends[k]`.
    """

    ids: Ints
    positions: Ints
    ends: Ints
    paths: list[Ints]  # The nodes of each sequence, in the order the sequences were given.

    def parents(self) -> Ints:
        """Each node's parent, or -1 for a root."""
        parents = np.full(len(self.ids), -1)
        for path in self.paths:
            parents[path[1:]] = path[:-1]
        return parents


def build_tree(sequences: Sequence[Ids]) -> Tree:
    paths = [np.empty(0, np.int64)] * len(sequences)
    path = paths[0]
    ids, positions, size = [], [], 0
    ends = np.empty(sum(map(len, sequences)), np.int64)
    for index, tokens, shared in _in_order(sequences):
        ids.append(tokens[shared:])
        positions.append(np.arange(shared, len(tokens)))
        path = np.concatenate([path[:shared], np.arange(size, size + len(tokens) - shared)])
        size += len(tokens) - shared
        ends[path] = size
        paths[index] = path
    return Tree(np.concatenate(ids), np.concatenate(positions), ends[:size], paths)


def split_into_trees(sequences: Sequence[Ids], budget: int, multiple: int = 1) -> list[list[int]]:
    """Indices of sequences, in sets of at most `budget` nodes; a longer sequence goes alone.

    For `multiple` learners, who take a tree each at a time, the budget is lowered as far as it
    goes without adding a round. That evens out the trees, so no learner waits long for another.
    """
    order = [(index, len(tokens), shared) for index, tokens, shared in _in_order(sequences)]
    if multiple > 1:
        most = -(-len(_fill(order, budget)) // multiple) * multiple
        budget = bisect_left(range(budget), True, key=lambda b: len(_fill(order, b)) <= most)
    return _fill(order, budget)


def _fill(order: list[tuple[int, int, int]], budget: int) -> list[list[int]]:
    trees: list[list[int]] = []
    size = 0
    for index, length, shared in order:
        added = length - shared
        if not trees or (added and size + added > budget):
            trees.append([])
            size, added = 0, length
        trees[-1].append(index)
        size += added
    return trees


def _in_order(sequences: Sequence[Ids]) -> Iterator[tuple[int, Ints, int]]:
    """Yields (index, tokens, length of the prefix shared with the one before), in sorted order.

    Sorting makes that the longest prefix shared with any earlier sequence.
    """
    previous = np.empty(0, np.int64)
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        tokens = np.array(sequences[index], np.int64)
        length = min(len(previous), len(tokens))
        differences = np.flatnonzero(previous[:length] != tokens[:length])
        yield index, tokens, int(differences[0]) if len(differences) else length
        previous = tokens
