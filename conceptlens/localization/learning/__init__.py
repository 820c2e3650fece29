"""The one learner of which photos have a concept, from captions, a concept column, answers or marks."""
