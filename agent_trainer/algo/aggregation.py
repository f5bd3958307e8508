"""The weights with which per-token losses are summed into the loss of one optimizer step."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


def token_weights(
    counts: Mapping[tuple[str, int], int],
    aggregation: str,
    fixed_tokens: int,
    trees: Mapping[str, str],
) -> dict[tuple[str, int], float]:
    """The loss weight of each turn's tokens in one optimizer step.

    `counts` has the number of trained tokens by (episode, turn). `trees` maps each episode to the
    root of its tree of branches, and a whole tree counts as one episode. The weights are fixed
    before the step is split into micro-batches, so no split can change the gradient.
    """
    tokens: Counter[str] = Counter()
    for (episode, _), count in counts.items():
        tokens[trees[episode]] += count
    episodes = sum(count > 0 for count in tokens.values())
    total = tokens.total()

    def denominator(episode: str) -> int:
        if aggregation == "token_mean":
            return total
        return episodes * (fixed_tokens if aggregation == "constant" else tokens[trees[episode]])

    return {key: 1 / denominator(key[0]) if count else 0.0 for key, count in counts.items()}


def micro_token_weights(micro_batches: Sequence[Mapping[T, int]]) -> dict[T, float]:
    """The weights that make the loss the mean of the micro-batches' token means.

    Each micro-batch is given as the reply length of each of its samples.
    """
    filled = [lengths for lengths in micro_batches if lengths]
    return {key: 1 / sum(lengths.values()) / len(filled) for lengths in filled for key in lengths}
