# BNPO: GRPO with a mean over all tokens of the optimizer step.
aggregation: token_mean
