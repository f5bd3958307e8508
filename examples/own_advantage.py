"""An advantage of one's own: an episode's rank in its group, which no outlier can distort.

python -m examples.own_advantage [key=value ...]
python main.py algo.advantage=examples/own_advantage.py:by_rank
"""

import sys

import agent_trainer as at


def by_rank(group: at.Group) -> list[float]:
    """The share of the group that an episode beats, less the share that beats it."""
    scores = [episode.score for episode in group.episodes]
    return [
        (sum(score > other for other in scores) - sum(score < other for other in scores))
        / len(scores)
        for score in scores
    ]


if __name__ == "__main__":
    at.train("experiment=bandit_smollm2", "run.name=by_rank", *sys.argv[1:], advantage=by_rank)
