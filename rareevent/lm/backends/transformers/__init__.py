"""Loading a transformers model, and the caches from which it reads on."""
