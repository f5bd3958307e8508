import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agent_trainer.model.attention import TreeAttention
from agent_trainer.model.scores import Scoring
from agent_trainer.model.tree import build_tree, split_into_trees

sequences = st.lists(
    st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple), min_size=1, max_size=10
)


def prefixes(rows):
    return {row[:end] for row in rows for end in range(1, len(row) + 1)}


@given(sequences)
def test_each_distinct_prefix_is_one_node_that_sees_its_ancestors(rows):
    tree = build_tree(rows)
    assert len(tree.ids) == len(prefixes(rows))
    for row, path in zip(rows, tree.paths, strict=True):
        assert tuple(tree.ids[path]) == row
        assert list(tree.positions[path]) == list(range(len(row)))
        for depth, node in enumerate(path):
            assert [k for k in range(node + 1) if node < tree.ends[k]] == list(path[: depth + 1])


@given(sequences, st.integers(1, 30), st.integers(1, 4))
def test_a_split_keeps_every_sequence_and_the_budget(rows, budget, learners):
    parts = split_into_trees(rows, budget, learners)
    assert len(parts) < len(split_into_trees(rows, budget)) + learners
    assert sorted(index for part in parts for index in part) == list(range(len(rows)))
    for part in parts:
        assert len(prefixes([rows[index] for index in part])) <= max(
            budget, *(len(rows[i]) for i in part)
        )


@pytest.mark.parametrize("budget", [700, 10**6])
def test_learners_get_equal_unique_tokens_and_not_equal_rows(budget):
    rng = random.Random(0)
    alike = [(0,) * 200 + (n,) for n in range(90)]
    rows = alike + [tuple(rng.choices(range(1, 99), k=rng.randint(10, 50))) for _ in range(60)]
    trees = [prefixes([rows[i] for i in part]) for part in split_into_trees(rows, budget, 4)]
    assert len(trees) == 4 and max(map(len, trees)) < 1.1 * sum(map(len, trees)) / 4


def test_attention_work_grows_with_the_branches_and_not_their_square(monkeypatch):
    pairs, attend = [], torch.nn.functional.scaled_dot_product_attention

    def counting(query, key, *args, **kwargs):
        pairs[-1] += len(query) * query.shape[2] * key.shape[2]
        return attend(query, key, *args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", counting)
    rng = random.Random(0)
    for branches in (20, 200):
        pairs.append(0)
        tree = build_tree(
            [(0,) * 100 + tuple(rng.choices(range(999), k=60)) for _ in range(branches)]
        )
        states = torch.zeros(1, 1, len(tree.ids), 2)
        TreeAttention(tree, states.device).attend(0, states, states, states, Scoring(1.0))
    assert pairs[1] / pairs[0] == pytest.approx(10, rel=0.2)
