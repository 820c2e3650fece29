"""Keeping work safe: atomic output, locks, the cache and the journal."""
