"""Outside advice on where the event lies: a proposal model, or a potential."""

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.decoding import Hook, Step
from rareevent.lm.model import Model
from rareevent.lm.prefixes import Prefixes


class Adviser(Hook):
    """One more opinion, followed through a batch, on what a prefix is worth and what to draw."""

    def log_worth(self, step: Step) -> Floats:
        """For the whole batch, up to a constant; asked once a step, before any resampling."""
        raise NotImplementedError

    def suggest(self, step: Step) -> Ints:
        """A draw for each of the step's rows."""
        raise NotImplementedError

    def log_boost(self, step: Step, tokens: Ints) -> Floats:
        """The log chance of suggesting each token, less its log probability under the model."""
        raise NotImplementedError


class ProposalAdviser(Adviser):
    """A prefix is worth its probability under a proposal model over that under the model."""

    def __init__(self, proposal: Model, prefixes: Prefixes) -> None:
        self._prefixes = prefixes.under(proposal)  # of the unfinished rows
        self._rows = np.arange(len(prefixes))
        self._log_ratios = np.zeros(len(prefixes))

    def log_worth(self, step: Step) -> Floats:
        self._prefixes.next_tokens()  # now, so that clones share the pass
        return self._log_ratios

    def select(self, ancestors: Ints) -> None:
        heirs = np.flatnonzero(np.isin(ancestors, self._rows))
        self._prefixes = self._prefixes.select(np.searchsorted(self._rows, ancestors[heirs]))
        self._rows, self._log_ratios = heirs, self._log_ratios[ancestors]

    def suggest(self, step: Step) -> Ints:
        return self._prefixes.next_tokens().draw(step.rng.random(len(step.rows)))

    def log_boost(self, step: Step, tokens: Ints) -> Floats:
        # A token that the model rules out gets a weight that rounds to zero.
        own = np.maximum(step.next.log_probabilities(tokens), -1e4)
        return self._prefixes.next_tokens().log_probabilities(tokens) - own

    def observe(self, step: Step, tokens: Ints) -> None:
        self._log_ratios[step.rows] += self.log_boost(step, tokens)
        going = ~step.prefixes.model.is_stop[tokens]
        self._prefixes, self._rows = self._prefixes.extend(tokens).select(going), step.rows[going]
