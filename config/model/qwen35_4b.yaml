# @package _global_
# Qwen3.5-4B, a hybrid in which three of every four layers are recurrent. Its vision tower is left out.
model:
  path: Qwen/Qwen3.5-4B
  dtype: bfloat16
