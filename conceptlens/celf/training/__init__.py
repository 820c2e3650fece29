"""Training CELF's models on transformers' Trainer."""
