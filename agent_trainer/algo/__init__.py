"""Pure functions: filters, advantages, losses and intervals."""
