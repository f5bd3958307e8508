"""Tokens in, tokens and their log-probs out."""
