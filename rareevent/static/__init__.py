"""Events of a random vector.

``estimator`` poses the ``problem`` in standard normal space and hands it to ``solver``. There a
``pilot`` runs each ``search`` for the event and fits ``proposals`` to the ``findings``; the
``final`` sample makes the estimate, and ``readings`` describe it in the ``result``. Small budgets
go to ``surrogate`` instead. The classic methods are in ``named``.
"""
