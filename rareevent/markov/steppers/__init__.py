"""Three ways to run a user's step on a batch of paths, with one ``advance`` between them.

``compiled`` and ``python`` share the one loop in ``loop``. ``vectorized`` hands over whole batches.
"""
