# @package _global_
model:
  path: Qwen/Qwen2.5-3B-Instruct
  dtype: bfloat16
