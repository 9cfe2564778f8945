"""Transition path sampling of tilted completions, pooled by MBAR."""
