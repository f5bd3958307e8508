"""`agent-trainer gpu-check`: tests the GPU code on this machine's GPU, with random weights."""
