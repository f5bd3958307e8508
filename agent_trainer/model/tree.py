"""Token sequences packed as a prefix tree, so that a shared prefix is stored once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent_trainer.trajectory import Ids

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Tree:
    """One node a token, in depth-first order.

    In that order a node's descendants follow it without a gap, so node `q` attends to node `k`
    exactly when `k <= q < ends[k]`.
    """

    ids: Ints
    positions: Ints
    ends: Ints
    paths: list[Ints]  # The nodes of each sequence, in the order the sequences were given.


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


def split_into_trees(sequences: Sequence[Ids], budget: int) -> list[list[int]]:
    """Indices of sequences, in sets of at most `budget` nodes; a longer sequence goes alone."""
    trees: list[list[int]] = []
    size = 0
    for index, tokens, shared in _in_order(sequences):
        added = len(tokens) - shared
        if not trees or (added and size + added > budget):
            trees.append([])
            size, added = 0, len(tokens)
        trees[-1].append(index)
        size += added
    return trees


def _in_order(sequences: Sequence[Ids]) -> Iterator[tuple[int, Ints, int]]:
    """(index, tokens, length shared with the one before). Sorting makes that the longest share."""
    previous = np.empty(0, np.int64)
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        tokens = np.array(sequences[index], np.int64)
        length = min(len(previous), len(tokens))
        differences = np.flatnonzero(previous[:length] != tokens[:length])
        yield index, tokens, int(differences[0]) if len(differences) else length
        previous = tokens
