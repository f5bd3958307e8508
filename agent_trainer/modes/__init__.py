"""What a run does besides the training loop: warm start, evaluation, collection, check."""
