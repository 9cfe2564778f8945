"""Outside advice on where the event lies: a proposal model, or a potential."""

from functools import partial

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import Hook, Step
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.observables.base import Observable
from rareevent.lm.observables.potentials import Potential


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


class PotentialAdviser(Adviser):
    """A prefix is worth its potential, averaged over the next token, which is drawn by it too."""

    def __init__(
        self, potential: Potential, event: Observable, max_tokens: int, prefixes: Prefixes
    ) -> None:
        self._next_values = partial(potential.next_values, observable=event, max_tokens=max_tokens)
        self._worth = np.zeros(len(prefixes))

    def log_worth(self, step: Step) -> Floats:
        self._classes, self._values = self._next_values(step)
        if not ((self._values >= 0) & (self._values < np.inf)).all():
            raise ValueError(
                "a potential guesses the chance of the event, so it must be finite and not "
                f"negative, but it gave values from {self._values.min()} to {self._values.max()}"
            )
        self._masses, self._rows = step.next.class_masses(self._classes), step.rows
        self._worth[step.rows] = (self._masses * self._values).sum(axis=1)
        with np.errstate(divide="ignore"):
            return np.log(self._worth)

    def select(self, ancestors: Ints) -> None:
        places = np.searchsorted(self._rows, ancestors[np.isin(ancestors, self._rows)])
        self._classes = self._classes.choose(self._classes.choice(len(self._rows))[places])
        self._masses, self._values = self._masses[places], self._values[places]
        self._worth = self._worth[ancestors]

    def suggest(self, step: Step) -> Ints:
        uniforms = step.rng.random((len(step.rows), 2))
        return step.next.draw_guided(self._classes, self._masses, self._values, uniforms)[0]

    def log_boost(self, step: Step, tokens: Ints) -> Floats:
        worth = self._worth[step.rows]
        with np.errstate(divide="ignore", invalid="ignore"):
            # A hopeless prefix is left unguided.
            return np.where(worth > 0, np.log(self._after(tokens) / worth), 0.0)

    def observe(self, step: Step, tokens: Ints) -> None:
        self._worth[step.rows] = self._after(tokens)

    def _after(self, tokens: Ints) -> Floats:
        return self._values[np.arange(len(tokens)), self._classes.of(tokens)]
