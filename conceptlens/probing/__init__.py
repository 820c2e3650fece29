"""Questioning any classifier: what its answers mean, what it sees of a photo, and edits within that."""
