"""The general route to a tail of any score: a twisted particle filter with a learned twist.

A few plain completions show how the score behaves (``samples``). Probing it gives a running score
for prefixes (``running``, on an ``axis``) and a few kinds of next token (``moves``, ``grouping``).
In rounds, the ``pilot`` records where particles went (``trace``), clusters prefixes into
``regimes``, counts ``transitions`` between them, and solves that Markov ``chain`` backwards on a
``grid``. Where that forecasts poorly, a small network learns a ``correction``.
The result is frozen as a ``guide``, which the final ``particles`` follow, along with any
``advice`` from the user. ``sampler`` runs these stages, and ``tails`` aims them at one event.
"""
