"""Teaching a CHILI model concepts by example."""
