"""The generator that the library hands to a user's simulator, and tilts of its draws.

``generator.ScoreGenerator`` is a ``numpy.random.Generator`` that makes each draw from a standard
normal score, by the inverse CDFs in ``quantiles``. Whoever supplies the scores can record, replay
or tilt them.

A chain's step reads its draws from a ``tape`` of uniforms, which ``compiled`` does for Numba.
``tilts`` writes the tapes: stratified, and with extra ones that make rare draws common.
"""
