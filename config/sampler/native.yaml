# Our own sampler, on a transformers model. It uses the learner's weights, or with several learners a copy.
backend: native  # what samples the replies: native, vllm, auto or api; choose it through sampler=
max_batch_replies: 256  # the most replies that one engine, or an API, works on at once
cache_mb: 2048  # the size of the key-value cache on each device; with native, replies in progress may exceed it
cache_share: 0.0  # the share of a GPU's free memory that vLLM's cache takes, unless the command sets cache_mb; 0 uses cache_mb
draft_tokens: null  # speculative decoding: the most tokens that are guessed from earlier text and checked in one pass; null is 12 with native and 0 with vLLM
tensor_parallel: 1  # devices that one vLLM engine spans
base_url: null  # the address of the endpoint under sampler=api, as in http://127.0.0.1:8000/v1
retries: 5  # how often an API request is sent again after a transient error
