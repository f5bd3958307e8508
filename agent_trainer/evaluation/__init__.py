"""Success on held-out problems, with baselines and intervals, and the metrics of episodes."""
