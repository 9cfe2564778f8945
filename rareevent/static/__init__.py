"""Events of a random vector.

The default reads ``problem`` (the checked question, in standard normal space), then the pilot
(``search`` finds the event, ``proposals`` fits it), ``estimator`` and ``result``. The classic
methods are in ``named``.
"""
