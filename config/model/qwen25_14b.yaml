# @package _global_
# Qwen2.5-14B-Instruct, a dense model.
model:
  path: Qwen/Qwen2.5-14B-Instruct
  dtype: bfloat16
