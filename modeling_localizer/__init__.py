"""Whether a concept is in a photo, and where. Everything else asks `localizer.ConceptLocalizer`."""
