"""Networks that compute next-token logits: a table, or a transformers model."""
