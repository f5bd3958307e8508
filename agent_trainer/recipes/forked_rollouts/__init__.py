"""Groups that branch at chosen turns, so that a turn is judged by its own continuations."""
