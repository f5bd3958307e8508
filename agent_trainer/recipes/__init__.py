"""Ways to train that ship with agent-trainer. Each uses only the public API."""
