"""Conditions side by side, with their seeds pooled."""
