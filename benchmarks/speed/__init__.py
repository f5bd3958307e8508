"""What one training step costs, against TRL and against plain rows."""
