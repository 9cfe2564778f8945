"""Studies on real language models."""
