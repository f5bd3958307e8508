surrogate: gspo
clip_low: 3.0e-4
clip_high: 4.0e-4
aggregation: sequence_mean
