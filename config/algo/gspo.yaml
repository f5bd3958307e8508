# GSPO: one probability ratio for each reply. As a mean over tokens it stays near 1, so the clip is narrow:
# 0.0003 below and 0.0004 above. The loss is a sequence_mean.
surrogate: gspo
clip_low: 3.0e-4
clip_high: 4.0e-4
aggregation: sequence_mean
