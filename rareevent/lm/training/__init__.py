"""Losses over sampled completions, with unbiased gradients, and the variance of those."""
