# @package _global_
# Qwen2.5-3B-Instruct, a dense model.
model:
  path: Qwen/Qwen2.5-3B-Instruct
  dtype: bfloat16
