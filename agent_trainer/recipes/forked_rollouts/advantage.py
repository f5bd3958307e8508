"""Each turn's advantage, from the returns of the branches below it."""

import statistics
from dataclasses import dataclass, field

from agent_trainer import Group

_NOISE = 1e-9  # Sums of the same rewards in another order differ by about this much at most.


@dataclass
class _Node:
    """A tree's start, a sampled turn, or an episode's end, which is a leaf with its return."""

    value: float = 0.0
    children: dict[str, "_Node"] = field(default_factory=dict)  # By the sampling episode's id.
    advantage: float = 0.0


def from_branches(group: Group) -> list[list[float]]:
    """Each turn's advantage in a group that forms a tree of turns. Without forks, this is RLOO.

    A turn's value is the mean of its children's. Its baseline is the mean value of the other turns
    at the last fork at or before it, which its own outcome cannot have changed. A fork into k turns
    gives each of them, and all below them, 1/k of the weight, so that forking a state does not make
    it count for more.
    """
    root, owners, paths = _Node(), group.turn_owners(), []
    trees = group.roots()
    for episode in group.episodes:
        # A role may first speak after a fork, so a tree of episodes need not begin with one turn.
        path = [root.children.setdefault(trees[episode.id], _Node())]
        for owner in owners[episode.id]:
            path.append(path[-1].children.setdefault(owner, _Node()))
        path[-1].children[f"the end of {episode.id}"] = _Node(episode.score)
        paths.append(path[1:])
    nodes = [root]
    for node in nodes:  # It grows as it is read, so that parents come before their children.
        nodes += node.children.values()
    for node in reversed(nodes):
        if node.children:
            node.value = statistics.fmean(child.value for child in node.children.values())
    _share_out(root)
    return [[node.advantage for node in path] for path in paths]


def _share_out(root: _Node) -> None:
    # The loss divides by the number of episodes before forking, so each starts with a weight of 1.
    waiting = [(root, float(len(root.children)), root.value)]
    while waiting:
        node, weight, baseline = waiting.pop()
        count = len(node.children)
        for child in node.children.values():
            if count > 1:
                baseline = (count * node.value - child.value) / (count - 1)
            gain = child.value - baseline
            child.advantage = weight / count * gain if abs(gain) > _NOISE else 0.0
            waiting.append((child, weight / count, baseline))
