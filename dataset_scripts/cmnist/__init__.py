"""C-MNIST: digits and shapes whose concepts are known exactly (CELF, section 3 and appendices A and B.1)."""
