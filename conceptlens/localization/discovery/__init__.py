"""Finding the concepts that describe a set of photos, where nobody named any."""
