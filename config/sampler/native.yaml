# Samples from the learner's own transformers model.
max_batch_replies: 256  # most replies decoded at once
cache_mb: 2048  # keys and values kept for reuse; replies in progress may exceed it
