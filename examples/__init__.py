"""An environment, and clients for the gateway. Each file says how to run it."""
