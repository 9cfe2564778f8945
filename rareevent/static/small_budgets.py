"""Posing a problem to the surrogate route, which is tried first on a small budget."""

import numpy as np

from rareevent.arrays import Floats
from rareevent.static import surrogate
from rareevent.static.calls.evaluator import stack_outputs
from rareevent.static.problem import StaticProblem

_LEAST_PREDICTED_FAILURES = 0.05  # of the event, for them to count though no call confirmed them


def by_surrogate(
    problem: StaticProblem, relative_error: float | None, rng: np.random.Generator
) -> surrogate.Answer | None:
    """Its answer; or None, and then its calls are evidence for the other routes."""
    target, made = problem.target, []
    if not surrogate.applies(problem.remaining, problem.dimension):
        return None
    if target.is_maximum and problem.simulator.columns == 1:
        return None  # no call has answered yet, so the members are unknown
    columns, signs, limits = target.bounds(problem.simulator.columns)

    def evaluate(points: Floats) -> Floats:
        made.append((points, problem.outputs(points)))
        return signs * made[-1][1][:, columns]

    def combine(margins: Floats) -> Floats:
        return margins.max(axis=1) if target.event is None else target.event.combine(margins)

    policy, width = problem.simulator.evaluator.on_failure, problem.simulator.columns
    question = surrogate.Responses(evaluate, limits, combine, problem.threshold, policy == "hit")
    known = [(np.empty((0, problem.dimension)), np.empty((0, width))), *problem.known]
    points, outputs = np.vstack([x for x, _ in known]), stack_outputs([y for _, y in known])
    responses, calls = signs * outputs[:, columns], problem.remaining
    pilot = surrogate.learn(question, problem.inputs, points, responses, calls, relative_error, rng)
    if not pilot.wins:
        for each in made:
            problem.learn_from(*each)
        return None
    answer = pilot.finish(problem.remaining, rng)
    sample = answer.sample
    scores, weights = sample.scores.copy(), np.exp(sample.log_weights)
    # The surrogate's picture of where runs fail is coarse, so a small part of it proves nothing.
    if weights @ (scores == -np.inf) < _LEAST_PREDICTED_FAILURES * weights @ (
        scores >= problem.threshold
    ):
        scores = scores.clip(np.finfo(np.float64).min)
    scores[sample.audited] = sample.true_scores
    problem.check_failures(sample.log_weights, scores >= problem.threshold, scores == -np.inf)
    return answer
