"""Ways to find the event, which fail in different ways. Each adds to the findings.

A search takes the problem, the findings so far and the pilot's ``Effort``, and does nothing where
it does not apply. ``routes`` sends particles, ``probes`` looks blindly, and ``design_points``,
``members`` and ``corners`` descend from hits to the event's most likely points.
"""
