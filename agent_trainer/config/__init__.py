"""From a command line to a validated config, and which run that config names."""
