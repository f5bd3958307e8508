"""Turns messages into the token ids of a prompt. No other package builds prompts."""
