"""Sampling continuations from each turn of a recorded episode, to see where it was lost."""
