"""Visual concepts: patterns of patches that speak for a class, and need no word."""
