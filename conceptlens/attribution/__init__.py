"""Why a classifier gave an answer: named regions, and what each adds to it."""
