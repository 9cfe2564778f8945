"""The route for small budgets: learn a surrogate, freeze it, and correct it with fresh calls.

``learning`` spends most of the calls on training a ``Surrogate`` (``model``). That has a
``gaussian_process`` or a ``classifier`` for each member of the event, in the likeliest of several
``forms``: on other scales (``transforms``), or in ``pieces``. ``pool`` draws many cheap weighted
points around its event, from ``clusters``. ``audit`` calls the true score at a random few of them,
which removes the surrogate's bias. ``route`` joins these stages.
"""

from rareevent.static.surrogate.model import Responses
from rareevent.static.surrogate.route import Answer, Pilot, applies, learn

__all__ = ["Answer", "Pilot", "Responses", "applies", "learn"]
