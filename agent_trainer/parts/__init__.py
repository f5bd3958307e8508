"""What a run is put together from: its tasks, its first weights, and who plays."""
