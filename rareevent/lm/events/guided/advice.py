"""Components of the guide that the user brings: a proposal model, or a guess at the chance."""

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import Hook, Step
from rareevent.lm.engine.model import Model
from rareevent.lm.events.guided.moves import choose
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.observables.potentials import WithPotential


class Advice(Hook):
    """Follows a batch, and says what each prefix is worth and what to draw."""

    def log_values(self, step: Step) -> Floats:
        """For the whole batch, up to a constant; asked once a step, before any resampling."""
        raise NotImplementedError

    def suggest(self, step: Step) -> Ints:
        """A draw for each of the step's rows."""
        raise NotImplementedError

    def log_boost(self, step: Step, tokens: Ints) -> Floats:
        """The log chance of suggesting each token, less its log probability under the model."""
        raise NotImplementedError


def advice_for(problem: TextProblem, rows: int) -> list[Advice]:
    proposal, guess = problem.proposal, problem.chance_guess
    found: list[Advice] = [] if proposal is None else [_Proposal(proposal, rows)]
    return found if guess is None else [*found, _Chance(guess, rows)]


class _Proposal(Advice):
    """A prefix is worth its probability under the proposal over that under the model."""

    def __init__(self, proposal: Model, rows: int) -> None:
        self._proposal, self._log_ratios = proposal, np.zeros(rows)

    def log_values(self, step: Step) -> Floats:
        step.next_under(self._proposal)  # now, so that clones share the pass
        return self._log_ratios

    def select(self, ancestors: Ints) -> None:
        self._log_ratios = self._log_ratios[ancestors]

    def suggest(self, step: Step) -> Ints:
        return step.next_under(self._proposal).draw(step.rng.random(len(step.rows)))

    def log_boost(self, step: Step, tokens: Ints) -> Floats:
        # A token that the model rules out gets a weight that rounds to zero.
        own = np.maximum(step.next.log_probabilities(tokens), -1e4)
        boosts = step.next_under(self._proposal).log_probabilities(tokens) - own
        self._log_ratios[step.rows] += boosts
        return boosts


class _Chance(Advice):
    """A prefix is worth its potential, averaged over the next token, which is drawn by it too."""

    def __init__(self, guess: WithPotential, rows: int) -> None:
        self._guess, self._values = guess, np.zeros(rows)

    def log_values(self, step: Step) -> Floats:
        ahead = self._guess.potential.look_ahead(step, self._guess.observable)
        if not ((ahead.values >= 0) & (ahead.values < np.inf)).all():
            raise ValueError(
                "a potential that guesses the event's chance must be finite and not negative, "
                f"but it gave values from {ahead.values.min()} to {ahead.values.max()}"
            )
        self._ahead, self._rows = ahead, step.rows
        self._values[step.rows] = (ahead.masses * ahead.values).sum(axis=1)
        with np.errstate(divide="ignore"):
            return np.log(self._values)

    def select(self, ancestors: Ints) -> None:
        places = np.searchsorted(self._rows, ancestors[np.isin(ancestors, self._rows)])
        self._ahead, self._values = self._ahead.select(places), self._values[ancestors]

    def suggest(self, step: Step) -> Ints:
        ahead, uniforms = self._ahead, step.rng.random((len(step.rows), 2))
        if ahead.classes is not None:
            return step.next.draw_guided(ahead.classes, ahead.masses, ahead.values, uniforms)[0]
        assert ahead.listed is not None
        # A plain draw stands for the tokens that are not listed.
        options = np.column_stack([ahead.listed, step.next.draw(uniforms[:, 0])])
        kinds = choose(ahead.masses * ahead.values, step.rng)
        return options[np.arange(len(kinds)), np.where(self._values[step.rows] > 0, kinds, -1)]

    def log_boost(self, step: Step, tokens: Ints) -> Floats:
        ahead, before = self._ahead, self._values[step.rows]
        self._values[step.rows] = boosts = ahead.after(tokens)
        if ahead.listed is not None:
            is_listed = ahead.kinds(tokens) < ahead.listed.shape[1]
            boosts = boosts * is_listed + ahead.masses[:, -1] * ahead.values[:, -1]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(before > 0, np.log(boosts / before), 0.0)  # the hopeless go unguided
