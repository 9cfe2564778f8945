"""The running score: where an unfinished completion stands, found by probing the score itself."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.network import PAD
from rareevent.lm.events.guided.axis import Axis
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.guided.samples import Sample
from rareevent.lm.observables.base import Tracker

_FILLERS = 6
_TRIAL_ROWS = 64
_TRIAL_STEPS = 40
_CHECKS = 128  # how often a prefix is scored at most, and if that is costly:
_COSTLY_CHECKS = 3


@dataclass(frozen=True)
class RunningScore:
    """A number for each prefix that ends at the final score, in steps that are alike throughout.

    A count is its own running score, and so is a user's guess at the final score.
    A mean is scaled by the share of the length that is done, and any other score is taken after
    filling up the prefix with one typical completion.
    """

    problem: TextProblem
    axis: Axis
    filler: Ints
    scales: Floats  # (max_tokens + 1,), by length
    offsets: Floats
    additive: bool = True  # whether a token adds about the same wherever it comes
    effects: Floats | None = None  # stands in for the score between checks

    @classmethod
    def fit(cls, problem: TextProblem, axis: Axis, first: Sample) -> Self:
        """The form whose steps are most nearly decided by the tokens drawn."""
        done = np.linspace(0, 1, problem.max_tokens + 1)
        plain = cls(problem, axis, np.zeros(0, np.int64), np.ones(len(done)), 0 * done)
        if not problem.can_probe:
            return plain
        if (power := problem.observable.length_power) and problem.score_guess is None:
            return replace(plain, scales=done**power)
        typical_step = axis(first.scores).var() / problem.max_tokens
        if plain.unexplained(first, by_repeat=False) <= 0.1 * typical_step:
            return plain
        plain = replace(plain, additive=False)
        if problem.score_guess is not None or plain._accumulates(first):
            return plain
        # The plain prefix is preferred, as it is cheapest.
        best, least = plain, 0.7 * plain.unexplained(first)
        forms = [replace(plain, scales=done**power) for power in (0.5, 1)]
        if not problem.costly:
            forms += [replace(plain, filler=row) for row in _typical_rows(problem, first)]
        for form in forms:
            if (loss := form.unexplained(first)) < least:
                best, least = form, loss
        return best if best is plain else best._centred(first)

    @property
    def stride(self) -> int:
        return -(-self.problem.max_tokens // (_COSTLY_CHECKS if self.problem.costly else _CHECKS))

    @property
    def is_plain(self) -> bool:
        """Whether it is just the score of the prefix."""
        return not len(self.filler) and self.scales[0] == 1

    @property
    def calls(self) -> Ints:
        """(max_tokens,) 1 where the token at a position is followed by a call of the score."""
        lengths = np.arange(1, self.problem.max_tokens + 1)
        checked = (lengths % self.stride == 0) & (self.problem.score_guess is None)
        return (checked | (lengths == lengths[-1])).astype(np.int64)

    @property
    def initial(self) -> float:
        if not self.problem.can_probe:
            return float(self.axis(0.0))
        return float(np.nan_to_num(self.of(np.zeros((1, 0), np.int64))[0], nan=self.offsets[0]))

    def of(self, tokens: Ints) -> Floats:
        """For unfinished prefixes of one length; NaN where the score fails."""
        length = tokens.shape[1]
        if self.scales[length] == 0:
            return np.full(len(tokens), self.offsets[length])
        filler = self.filler[: self.problem.max_tokens - length]
        filled = np.hstack([tokens, np.broadcast_to(filler, (len(tokens), len(filler)))])
        scores = self.axis(self.problem.probe_unfinished(filled))
        return self.scales[length] * scores + self.offsets[length]

    def after(self, step: Step, drawn: Ints, before: Floats, tracker: Tracker) -> Floats:
        """For the step's rows, some of which may just have stopped."""
        if not self.problem.can_probe:
            return before if tracker.running is None else self.axis(tracker.running[step.rows])
        if step.is_last:
            return before  # the true score is about to be taken
        tokens = np.column_stack([step.prefixes.tokens[:, : step.position], drawn])
        running = before + (0.0 if self.effects is None else self.effects[drawn])
        stopped = self.problem.model.is_stop[drawn]
        scored = np.full(len(tokens), np.nan)
        if stopped.any():
            scored[stopped] = self.axis(self.problem.probe(tokens[stopped]))
        if tokens.shape[1] % self.stride == 0 and not stopped.all():
            scored[~stopped] = self.of(tokens[~stopped])
        return np.where(np.isnan(scored), running, scored)

    def along(self, tokens: Ints, lengths: Ints) -> Floats:
        """(rows, lengths) for padded completions; NaN from their stop on."""
        paths = np.full((len(tokens), len(lengths)), np.nan)
        going = (tokens != PAD) & ~self.problem.model.is_stop[tokens]
        for column, length in enumerate(lengths):
            if (rows := going[:, :length].all(axis=1)).any():
                paths[rows, column] = self.of(tokens[rows, :length])
        return paths

    def unexplained(self, first: Sample, *, by_repeat: bool = True) -> float:
        """The variance of a step given its token, and whether that has occurred before."""
        tokens, length = first["tokens"][:_TRIAL_ROWS], self.problem.max_tokens
        span = self.stride if self.problem.costly else 1
        begins = np.arange(0, length, span)
        begins = begins[:: -(len(begins) // _TRIAL_STEPS + 1)]
        lengths = np.union1d(begins, np.minimum(begins + span, length))
        paths = self.along(tokens, lengths)
        if not self.is_plain:
            paths += _means(self.axis(first.scores[:_TRIAL_ROWS, None]) - paths)
        places = np.searchsorted(lengths, begins)
        gains = paths[:, places + 1] - paths[:, places]
        earlier = np.arange(length) < begins[:, None]
        repeated = ((tokens[:, begins, None] == tokens[:, None, :]) & earlier).any(axis=2)
        groups = (2 * tokens[:, begins] + repeated * by_repeat) * (span == 1)
        valid = ~np.isnan(gains)
        if valid.sum() < 0.5 * (tokens[:, begins] != PAD).sum() - len(tokens):
            return np.inf  # the score fails on such texts
        _, groups, sizes = np.unique(groups[valid], return_inverse=True, return_counts=True)
        errors = gains[valid] - (np.bincount(groups, gains[valid]) / sizes)[groups]
        return float(errors @ errors) / max(len(errors) - len(sizes), 1)

    def _accumulates(self, first: Sample) -> bool:
        """Whether the score of a growing prefix moves one way only."""
        lengths = np.arange(0, self.problem.max_tokens, self.stride)[:_TRIAL_STEPS]
        steps = np.diff(self.along(first["tokens"][: _TRIAL_ROWS // 2], lengths), axis=1)
        rises, falls = np.nansum(steps.clip(min=0)), -np.nansum(steps.clip(max=0))
        return bool(min(rises, falls) < 0.02 * max(rises, falls))

    def _centred(self, first: Sample) -> Self:
        """With no drift, which would otherwise hold whatever the filler adds at each length."""
        tokens, finals = first["tokens"][:_TRIAL_ROWS], self.axis(first.scores[:_TRIAL_ROWS])
        checks = np.arange(0, self.problem.max_tokens, self.stride)
        shortfalls = _means(finals[:, None] - self.along(tokens, checks))
        lengths = np.arange(len(self.offsets))
        return replace(self, offsets=np.interp(lengths, [*checks, lengths[-1]], [*shortfalls, 0]))


def _means(table: Floats) -> Floats:
    """Of each column, over the entries that are not NaN."""
    return np.nansum(table, axis=0) / np.maximum((~np.isnan(table)).sum(axis=0), 1)


def _typical_rows(problem: TextProblem, first: Sample) -> Ints:
    """Completions of full length whose scores are nearest the median."""
    last = first["tokens"][:, -1]
    full = np.flatnonzero((last != PAD) & ~problem.model.is_stop[last])
    by_score = full[np.argsort(first.scores[full], kind="stable")]
    return first["tokens"][by_score[max((len(full) - _FILLERS) // 2, 0) :][:_FILLERS]]
