"""What a state is worth, learned from the pilot's moves.

``evidence`` holds the moves. A ``partition`` sorts states into cells, by ``bands`` of the score on
its natural ``scale`` and of a ``forecast`` of it. The ``cell_model`` is solved for the chance of a
hit, from which ``guide`` shares out the effort and ``tilting`` chooses the tilts.
"""
