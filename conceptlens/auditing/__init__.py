"""What any classifier fails on and leans on, and what its training data hides."""
