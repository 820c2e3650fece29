"""Putting the localizer to work: calibrating and teaching it, discovering concepts, explaining and querying."""
