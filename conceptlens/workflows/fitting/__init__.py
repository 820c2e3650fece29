"""`fit`: from captioned and labelled photos to an extractor, a vocabulary, a retriever and a classifier."""
