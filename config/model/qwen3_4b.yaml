# @package _global_
# A dense model that answers without a reasoning phase of its own.
model:
  path: Qwen/Qwen3-4B-Instruct-2507
  dtype: bfloat16
