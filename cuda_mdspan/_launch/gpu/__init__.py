"""Orders, stages and launches on a GPU."""
