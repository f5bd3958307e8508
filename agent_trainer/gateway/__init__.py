"""The HTTP server for agents and environments outside the trainer. All share one port."""
