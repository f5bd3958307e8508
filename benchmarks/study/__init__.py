"""Whether RL beats imitation when demonstrations are scarce."""
