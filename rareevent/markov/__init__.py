"""Rare transitions of a Markov chain.

A ``chain`` runs the user's step through one of the ``steppers``. A ``pilot`` finds the target and
learns a ``guide``: what each state is worth, and which draws to tilt. That is frozen, and a
weighted ``ensemble`` of paths makes the estimate. ``rates`` runs the same ensemble until it is
stationary. The classic methods are in ``named``.
"""
