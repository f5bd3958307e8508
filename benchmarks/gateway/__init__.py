"""Benchmarks of the gateway: its journal and its limits."""
