"""transformers models as networks.

``loading`` opens one, through ``source`` for a name and ``objects`` for a model in memory.
``network`` runs its own forward pass over a ``memory`` that ``probing`` has found right for it,
at best the ``paged`` one, which ``attention`` reads. ``devices`` knows what fits where.
"""
