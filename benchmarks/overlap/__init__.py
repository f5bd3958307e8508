"""Asynchronous against synchronous training, on an environment that keeps episodes waiting."""
