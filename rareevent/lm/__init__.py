"""Expectations and rare-event probabilities under language models."""
