"""One module for each command: read, compute, write."""
