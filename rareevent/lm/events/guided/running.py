"""The running score: where an unfinished completion stands, found by probing the score itself."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.network import PAD
from rareevent.lm.events.guided.axis import Axis
from rareevent.lm.events.guided.problem import GuidedProblem
from rareevent.lm.events.guided.survey import Survey
from rareevent.lm.events.watermarks.score import WatermarkScore
from rareevent.lm.observables.base import Batched

_FILLERS = 6
_TRIAL_ROWS = 64
_TRIAL_STEPS = 40
_CHECKS = 128  # how often a prefix is scored at most, and if that is costly:
_COSTLY_CHECKS = 3


@dataclass(frozen=True)
class RunningScore:
    """A number for each prefix that ends at the final score, in steps that are alike throughout.

    A count is its own running score. A mean is scaled by the share of the length that is done,
    and any other score is taken after filling up the prefix with one typical completion.
    """

    problem: GuidedProblem
    axis: Axis
    filler: Ints
    scales: Floats  # (max_tokens + 1,), by length
    offsets: Floats
    additive: bool = True  # whether a token adds about the same wherever it comes
    effects: Floats | None = None  # stands in for the score between checks

    @classmethod
    def fit(cls, problem: GuidedProblem, axis: Axis, survey: Survey) -> Self:
        """The form whose steps are most nearly decided by the tokens drawn."""
        done = np.linspace(0, 1, problem.max_tokens + 1)
        plain = cls(problem, axis, np.zeros(0, np.int64), np.ones(len(done)), 0 * done)
        if not problem.observable.from_tokens:
            return plain
        if isinstance(problem.observable, WatermarkScore):
            return replace(plain, scales=np.sqrt(done))  # the green count, less its mean
        typical_step = axis(survey.scores).var() / problem.max_tokens
        if plain.unexplained(survey, by_repeat=False) <= 0.1 * typical_step:
            return plain
        plain = replace(plain, additive=False)
        if plain._accumulates(survey):
            return plain
        # The plain prefix is preferred, as it is cheapest.
        best, least = plain, 0.7 * plain.unexplained(survey)
        forms = [replace(plain, scales=done**power) for power in (0.5, 1)]
        if not problem.costly:
            forms += [replace(plain, filler=row) for row in _typical_rows(problem, survey)]
        for form in forms:
            if (loss := form.unexplained(survey)) < least:
                best, least = form, loss
        return best if best is plain else best._centred(survey)

    @property
    def stride(self) -> int:
        return -(-self.problem.max_tokens // (_COSTLY_CHECKS if self.problem.costly else _CHECKS))

    @property
    def is_plain(self) -> bool:
        """Whether it is just the score of the prefix."""
        return not len(self.filler) and self.scales[0] == 1

    def initial(self) -> float:
        if not self.problem.observable.from_tokens:
            return float(self.axis(0.0))
        return float(np.nan_to_num(self.of(np.zeros((1, 0), np.int64))[0], nan=self.offsets[0]))

    def of(self, tokens: Ints) -> Floats:
        """For unfinished prefixes of one length; NaN where the score fails."""
        length = tokens.shape[1]
        if self.scales[length] == 0:
            return np.full(len(tokens), self.offsets[length])
        filler = self.filler[: self.problem.max_tokens - length]
        filled = np.hstack([tokens, np.broadcast_to(filler, (len(tokens), len(filler)))])
        return self.scales[length] * self.if_ended(filled) + self.offsets[length]

    def if_ended(self, tokens: Ints) -> Floats:
        return self.axis(self.problem.probe(tokens))

    def if_stopped(self, tokens: Ints, running: Floats) -> Floats:
        """The score if a stop token came next; NaN where that is not cheaply known."""
        problem = self.problem
        if problem.costly or not problem.observable.from_tokens or not len(tokens):
            return np.full(len(tokens), np.nan)
        if self.is_plain and self.stride == 1 and isinstance(problem.observable, Batched):
            return running
        stops = np.full(len(tokens), problem.model.stop_tokens[0])
        return self.if_ended(np.column_stack([tokens, stops]))

    def after(self, tokens: Ints, before: Floats) -> Floats:
        """For prefixes of one length, some of which may just have stopped."""
        running = before + (0.0 if self.effects is None else self.effects[tokens[:, -1]])
        stopped = self.problem.model.is_stop[tokens[:, -1]]
        scored = np.full(len(tokens), np.nan)
        if stopped.any():
            scored[stopped] = self.if_ended(tokens[stopped])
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

    def unexplained(self, survey: Survey, *, by_repeat: bool = True) -> float:
        """The variance of a step given its token, and whether that has occurred before."""
        tokens, length = survey.tokens[:_TRIAL_ROWS], self.problem.max_tokens
        span = self.stride if self.problem.costly else 1
        begins = np.arange(0, length, span)
        begins = begins[:: -(len(begins) // _TRIAL_STEPS + 1)]
        lengths = np.union1d(begins, np.minimum(begins + span, length))
        paths = self.along(tokens, lengths)
        if not self.is_plain:
            paths += _means(self.axis(survey.scores[:_TRIAL_ROWS, None]) - paths)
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

    def _accumulates(self, survey: Survey) -> bool:
        """Whether the score of a growing prefix moves one way only."""
        lengths = np.arange(0, self.problem.max_tokens, self.stride)[:_TRIAL_STEPS]
        steps = np.diff(self.along(survey.tokens[: _TRIAL_ROWS // 2], lengths), axis=1)
        rises, falls = np.nansum(steps.clip(min=0)), -np.nansum(steps.clip(max=0))
        return bool(min(rises, falls) < 0.02 * max(rises, falls))

    def _centred(self, survey: Survey) -> Self:
        """With no drift, which would otherwise hold whatever the filler adds at each length."""
        tokens, finals = survey.tokens[:_TRIAL_ROWS], self.axis(survey.scores[:_TRIAL_ROWS])
        checks = np.arange(0, self.problem.max_tokens, self.stride)
        shortfalls = _means(finals[:, None] - self.along(tokens, checks))
        lengths = np.arange(len(self.offsets))
        return replace(self, offsets=np.interp(lengths, [*checks, lengths[-1]], [*shortfalls, 0]))


def _means(table: Floats) -> Floats:
    """Of each column, over the entries that are not NaN."""
    return np.nansum(table, axis=0) / np.maximum((~np.isnan(table)).sum(axis=0), 1)


def _typical_rows(problem: GuidedProblem, survey: Survey) -> Ints:
    """Completions of full length whose scores are nearest the median."""
    last = survey.tokens[:, -1]
    full = np.flatnonzero((last != PAD) & ~problem.model.is_stop[last])
    by_score = full[np.argsort(survey.scores[full], kind="stable")]
    return survey.tokens[by_score[max((len(full) - _FILLERS) // 2, 0) :][:_FILLERS]]
