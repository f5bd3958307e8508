# Samples from a transformers model: the learner's own, or with several learners a copy.
backend: native  # native, vllm, auto or api; choose it through sampler=
max_batch_replies: 256  # most replies that one engine, or an API, works on at once
cache_mb: 2048  # keys and values kept on each device; with native, replies in progress may exceed it
cache_share: 0.0  # of a GPU's free memory, which vLLM's cache takes unless the command sets cache_mb; 0 keeps to cache_mb
draft_tokens: null  # most tokens of a reply that are guessed ahead from earlier text, and checked in one pass; null is 12 with native and 0 with vLLM
tensor_parallel: 1  # devices that one vLLM engine spans
base_url: null  # of the endpoint under sampler=api, as in http://127.0.0.1:8000/v1
retries: 5  # times that an API request is sent again after a passing fault
