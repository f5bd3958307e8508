aggregation: token_mean
