"""Analysis of trajectory files. It needs neither torch nor the trainer."""
