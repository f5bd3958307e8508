# @package _global_
# Qwen2.5-7B-Instruct, a dense model.
model:
  path: Qwen/Qwen2.5-7B-Instruct
  dtype: bfloat16
