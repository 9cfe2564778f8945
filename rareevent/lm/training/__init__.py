"""Losses over sampled completions, with unbiased gradients, and the variance of those.

``token_terms`` computes each position's terms, ``gradients`` sums them into a loss, and
``gradient_noise`` measures its variance from a ``sketch`` of each gradient.
"""
