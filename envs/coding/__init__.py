"""Programming problems, and the sandbox that the model's code runs in."""
