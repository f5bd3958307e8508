"""`agent-trainer gpu-check`: proves the GPU path on the GPU at hand, with random weights."""
