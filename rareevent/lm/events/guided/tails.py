"""The general route to the probability of one tail of a score."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.guided.axis import Axis
from rareevent.lm.events.guided.chain import Goal
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.guided.sampler import Sampler
from rareevent.lm.events.result import TailEstimate, draw_examples
from rareevent.lm.observables.base import Observable
from rareevent.lm.observables.potentials import Potential, WithPotential
from rareevent.lm.observables.routes import Route, Tail
from rareevent.lm.observables.runs import made_up_tokens
from rareevent.runtime.run import Run
from rareevent.stats.means import one_minus
from rareevent.stats.status import Status

_LEARNING_SHARPNESS, _FINAL_SHARPNESS = 1.3, 2.5
_MADE_UP_TEXTS = 256


def general_route(
    problem: TextProblem, tail: Tail, potential: Potential | None, budget: int, run: Run
) -> tuple[Route, int]:
    """The route, and the tokens that learning it took."""
    sampler, sought = Sampler.begin(problem, budget, run), tail
    if sampler.first is not None:
        share = tail(sampler.first.scores).mean()
        sampler = sampler if potential is None else _advised(sampler, potential, tail)
        # Advice is about the event itself, and would mislead a search for its opposite.
        is_advised = problem.proposal is not None or sampler.problem.chance_guess is not None
        sought = tail if share <= (0.9 if is_advised else 0.5) else tail.opposite()
        sampler = sampler.probed()
        if is_advised or potential is not None or not _is_yes_or_no(sampler, sought):
            sampler = _aimed(sampler, sought, run)
    estimate = partial(_estimate, sampler, sought, sought != tail)
    return Route(estimate, sampler.least_budget), sampler.work


@dataclass(eq=False)
class _Indicator(Observable):
    """1 where a score lies in a tail, and 0 elsewhere: what a potential of the event guesses."""

    score: Observable
    tail: Tail

    def __post_init__(self) -> None:
        self.from_tokens = self.score.from_tokens

    def values(self, completions: Completions) -> Floats:
        return self.tail(self.score.checked_values(completions)).astype(np.float64)


def _advised(sampler: Sampler, potential: Potential, tail: Tail) -> Sampler:
    problem = sampler.problem
    event = _Indicator(problem.observable, tail)
    values = partial(potential.values, observable=event)
    if potential.guesses == "score" or (
        potential.guesses is None and sampler.guesses_score(values, tail)
    ):
        return replace(sampler, problem=replace(problem, score_guess=potential))
    return replace(sampler, problem=replace(problem, chance_guess=WithPotential(event, potential)))


def _is_yes_or_no(sampler: Sampler, tail: Tail) -> bool:
    """Whether the score gives no sign of coming closer.

    A guide could then find only the ways in that it met by luck, and would take them for all.
    """
    problem = sampler.problem
    if sampler.first is None or sampler.probes is None:
        return False
    if tail(sampler.probes).mean() > 0.5 and not tail(sampler.first.scores).any():
        return False  # a prefix starts out in the event, and the score tells when it leaves

    def has_two_values(*scores: Floats) -> bool:
        seen = np.unique(np.concatenate(scores, axis=None))
        seen = seen[~np.isnan(seen)]
        seen = np.array([0.0, 1.0]) if np.isin(seen, (0, 1)).all() else seen
        return len(seen) == 2 and tail(seen).sum() == 1

    seen = sampler.first.scores, sampler.probes
    if problem.costly or not has_two_values(*seen):
        return has_two_values(*seen)
    made_up = made_up_tokens(problem.start, problem.max_tokens, _MADE_UP_TEXTS)
    return has_two_values(*seen, problem.probe(made_up))


def _aimed(sampler: Sampler, tail: Tail, run: Run) -> Sampler:
    """With a guide to the tail. If the pilot never got there, plain samples give a sure bound."""
    assert sampler.first is not None
    axis = Axis.fit(sampler.first.scores, tail.sign, [tail.threshold])
    goal = Goal(float(axis(tail.threshold)), strict=tail.strict, sharpness=_LEARNING_SHARPNESS)
    sampler, freeze = sampler.piloted(axis, goal, lambda s: s.estimate(tail).relative_error, run)
    if not any(tail(sample.scores).any() for sample in sampler.rounds):
        return sampler
    return replace(sampler, guide=freeze(replace(goal, sharpness=_FINAL_SHARPNESS)))


def _estimate(
    sampler: Sampler, tail: Tail, is_opposite: bool, start: Prefixes, budget: int, run: Run
) -> TailEstimate:
    final = sampler.draw(start, budget, tail, run)
    estimate = sampler.estimate(tail, final, start)
    if final.is_plain and sampler.first is not None and not estimate.reliable:
        scores = np.concatenate([sample.scores for sample in (final, *sampler.samples)])
        message = (
            f"The nearest score to {tail.threshold:g} that any search reached was "
            f"{tail.sign * (tail.sign * scores).max():g}, so only the upper bound holds. If the "
            "event is possible, raise the budget, or give a score that rises as it comes closer."
        )
        if not tail(scores).any():
            estimate = replace(estimate, status=Status.LEVEL_NOT_REACHED, message=message)
    hits = final["hit_tokens"], final["hit_scores"], final["hit_log_weights"]
    return TailEstimate(
        **(one_minus(estimate) if is_opposite else estimate).estimate_fields(),
        method="plain" if final.is_plain else "islands",
        examples=draw_examples(start, *hits, run.generator()),
        complement=estimate if is_opposite else None,
        pilot_work=sampler.work,
    )
