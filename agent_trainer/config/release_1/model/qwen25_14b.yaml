# @package _global_
model:
  path: Qwen/Qwen2.5-14B-Instruct
  dtype: bfloat16
