"""The route for small budgets: learn a surrogate, freeze it, and correct it with fresh calls.

``learning`` spends most of the calls on training a ``Surrogate`` (``model``): a Gaussian process
(``gaussian_process``) for each member of the event, on a fitted scale (``transforms``). ``pool``
draws many cheap weighted points around the surrogate's event. ``audit`` calls the true score at a
random few of them, and its Horvitz-Thompson sum removes the surrogate's bias. ``route`` joins these
stages, and describes the modes.
"""

from rareevent.static.surrogate.model import Responses
from rareevent.static.surrogate.route import Answer, Pilot, applies, learn

__all__ = ["Answer", "Pilot", "Responses", "applies", "learn"]
