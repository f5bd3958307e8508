"""One episode: its context, its replies and its environment."""
