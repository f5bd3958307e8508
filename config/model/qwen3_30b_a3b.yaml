# @package _global_
# Qwen3-30B-A3B-Instruct-2507, a mixture of 128 experts, of which each token uses 8.
model:
  path: Qwen/Qwen3-30B-A3B-Instruct-2507
  dtype: bfloat16
