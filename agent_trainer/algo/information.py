"""How much a policy's reasoning depends on its prompt, from a table of log-probs.

These are the measures of RAGEN-2. `docs/reference/metrics.md` defines them.
"""

from collections.abc import Sequence

import numpy as np

from agent_trainer.algo.estimators import Floats

_LEAST_DEVIATION = 1e-3
_TIE = 1e-5  # Log-probs of one token that are this close differ by rounding alone.


def information_metrics(
    sums_RP: Floats, lengths: Sequence[int], own_prompts: Sequence[int]
) -> dict[str, float]:
    """The metrics, from `sums_RP[r, p]`: the summed log-prob of reasoning r after prompt p.

    The prompts are distinct. `lengths` has the token count of each reasoning, and `own_prompts` the
    index of the prompt that it came from. A prompt counts in the marginal as often as it was drawn.
    """
    rows, own = np.arange(len(sums_RP)), np.array(own_prompts)
    shares_P = np.bincount(own, minlength=sums_RP.shape[1]) / len(own)
    means_RP = sums_RP / np.array(lengths)[:, None]

    def marginal(table_RP: Floats) -> Floats:
        return np.logaddexp.reduce(table_RP + np.log(shares_P), axis=1)

    per_token = np.mean(means_RP[rows, own] - marginal(means_RP))
    is_best_RP = means_RP >= means_RP.max(axis=1, keepdims=True) - _TIE
    picks_RP = is_best_RP / is_best_RP.sum(axis=1, keepdims=True)  # Ties share the credit.
    metrics = {
        "mutual": per_token,
        "mutual_summed": np.mean(sums_RP[rows, own] - marginal(sums_RP)),
        "mutual_limit": -shares_P @ np.log(shares_P),
        "conditional_entropy": -np.mean(means_RP[rows, own]),
        "z_score": per_token / (np.std(marginal(means_RP)) + _LEAST_DEVIATION),
        "retrieval_accuracy": np.mean(picks_RP[rows, own]),
        "retrieval_chance": np.mean(picks_RP @ shares_P),
    }
    return {name: float(value) for name, value in metrics.items()}
