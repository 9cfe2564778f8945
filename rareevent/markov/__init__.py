"""Rare transitions of a Markov chain.

A ``pilot`` finds the target and learns a ``guide``. That is frozen, and a weighted ``ensemble`` of
paths makes the estimate. The classic methods are in ``named``.
"""
