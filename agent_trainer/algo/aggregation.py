"""The weights that add per-token losses up to the loss of one optimizer step."""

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
    """What each token counts for in one optimizer step, given those trained by (episode, turn).

    The weights are fixed before the step is split, so no split can change the gradient. `trees`
    gives the episode that each one counts as: for a branch, that which its tree began with.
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
    """For the mean of the micro-batches' token means, given each one's reply lengths by sample."""
    filled = [lengths for lengths in micro_batches if lengths]
    return {key: 1 / sum(lengths.values()) / len(filled) for lengths in filled for key in lengths}
