"""What each key, preset and metric means, for `list`, `explain` and the manual's reference."""
