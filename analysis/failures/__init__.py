"""Why episodes were lost."""
