"""What follows a step: metrics, evaluation, files, checkpoints and printed summaries."""
