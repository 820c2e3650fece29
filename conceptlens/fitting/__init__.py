"""`fit`: from captioned photos to an extractor, a vocabulary and a retriever."""
