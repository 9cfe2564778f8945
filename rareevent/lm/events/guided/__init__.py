"""Tail probabilities of any score of a completion, by particles that follow a learned guide."""
