"""The swarm protocol: agents claim episodes and report their rewards."""
