"""Filters, advantages, losses, importance weights and schedules."""
