backend: native
max_batch_replies: 256
cache_mb: 2048
tensor_parallel: 1
base_url: null
retries: 5
