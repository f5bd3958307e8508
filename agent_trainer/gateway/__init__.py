"""HTTP for agents and environments that run outside the trainer, all on one port."""
