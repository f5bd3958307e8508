# Samples from a transformers model: the learner's own, or with several learners a copy.
backend: native  # native or vllm; choose it through sampler=
max_batch_replies: 256  # most replies that one engine decodes at once
cache_mb: 2048  # keys and values kept on each device; with native, replies in progress may exceed it
tensor_parallel: 1  # devices that one vLLM engine spans
