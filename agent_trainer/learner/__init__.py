"""Log-probs, values and gradient steps."""
