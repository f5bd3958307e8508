# @package _global_
# Qwen3-4B-Instruct-2507, a dense model that answers without a reasoning phase of its own.
model:
  path: Qwen/Qwen3-4B-Instruct-2507
  dtype: bfloat16
