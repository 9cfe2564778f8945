"""The probability that a completion's score reaches a threshold."""

import dataclasses
from functools import partial
from typing import Any, Literal

from rareevent.arguments import as_count, as_number, check_choice
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.guided.campaign import Campaign
from rareevent.lm.events.guided.problem import GuidedProblem
from rareevent.lm.events.guided.tail import Tail
from rareevent.lm.events.guided.tail_probability import tail_probability
from rareevent.lm.events.patterns.count import Count
from rareevent.lm.events.patterns.mention import phrase_probability, suits_lookahead
from rareevent.lm.events.watermarks.detection import detection_probability
from rareevent.lm.events.watermarks.score import WatermarkScore
from rareevent.lm.observables.base import Observable, ObservableLike
from rareevent.lm.observables.potentials import PotentialLike
from rareevent.lm.observables.routes import Event
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.estimate import Estimate

_SCOUT_COMPLETIONS = 64
# Nearer than this to 0 or 1, loops rather than ordinary text decide a watermark's detection.
_ORDINARY_DETECTION = 3e-3


def probability(
    model: Model,
    prompt: Prompts,
    observable: ObservableLike,
    threshold: float,
    *,
    max_tokens: int,
    budget: int = 200_000,
    tail: Literal["upper", "lower"] = "upper",
    potential: PotentialLike | None = None,
    proposal: Model | None = None,
    score_prefixes: bool | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Estimate:
    """Estimate P(observable(completion) >= threshold), or with ``tail="lower"`` P(... <= ...).

    ``budget`` is a hard limit on the token positions put through models, all stages included.

    A phrase is found by lookahead, and a watermark's ordinary detection by its own potential. For
    any other event a pilot learns a forecast of the final score from the model's own samples. That
    is frozen, and then steers the draws, the cloning and the thinning of islands of particles, a
    share of which stay plain samples: a twisted particle filter (Whiteley and Lee, 2014, "Twisted
    particle filters") with a learned twist. The estimate is unbiased whatever the forecast. Its
    error bar comes from the spread between islands, and assumes that the search has met every
    likely way into the event.

    potential: a guess at the event's chance from an unfinished completion. It guides and splits a
        share of the particles.
    proposal: a model under which the event is likelier. It draws a share of the particles.
    score_prefixes: whether the score is cheap enough to take after every token, and on test texts.
        By default a text function is, unless a call takes 2 ms, and a ``Batched`` scorer is not.
    """
    threshold, budget = as_number("threshold", threshold), as_count("budget", budget)
    check_choice("tail", tail, ("upper", "lower"))
    event = Tail(threshold, 1 if tail == "upper" else -1)
    problem = GuidedProblem.pose(model, prompt, observable, max_tokens, proposal, score_prefixes)
    if potential is not None:
        problem = problem.with_potential(potential, event)
    options: dict[str, Any] = {
        "rng": rng,
        "n_jobs": n_jobs,
        "progress": progress,
        "checkpoint": checkpoint,
    }
    score = None if problem.advisers else problem.observable
    if score is not None and type(score).route is not Observable.route:
        settings = problem.settings | {"threshold": threshold, "tail": tail, "budget": budget}
        with Run(
            "lm.probability", settings, RunOptions(**options), total=budget, unit="tokens"
        ) as run:
            start, read = problem.start, problem.start.prompt_work
            asked = Event(start=start, tail=event, max_tokens=max_tokens, budget=budget - read)
            route, spent = score.route(asked, run)
            if route is None:
                return tail_probability(Campaign(problem, budget, run, spent=spent), event, run)
            spent += read
            least = spent + route.least_budget
            as_count(f"with max_tokens={max_tokens}, budget", budget, at_least=least)
            result = route.estimate(start, budget - spent, run)
        return dataclasses.replace(result, work=result.work + spent, provenance=run.provenance)
    if isinstance(score, Count) and tail == "upper" and suits_lookahead(score, threshold):
        return phrase_probability(
            model,
            prompt,
            score,
            at_least=threshold,
            max_tokens=max_tokens,
            budget=budget,
            **options,
        )
    scouted = 0
    scout_budget = problem.start.prompt_work + _SCOUT_COMPLETIONS * problem.max_tokens
    if isinstance(score, WatermarkScore) and not score.ignore_repeats and budget > 4 * scout_budget:
        lower = tail == "lower"
        detect = partial(detection_probability, model, prompt, score, threshold)
        detect = partial(detect, max_tokens=max_tokens, miss=lower, strict=lower)
        # The scout only picks the route. Its own seed makes a resumed run pick the same one.
        scout = detect(budget=scout_budget, rng=0, progress=False)
        scouted = int(scout.work)
        if min(scout.value, 1 - scout.value) > _ORDINARY_DETECTION:
            result = detect(budget=budget - scouted, **options)
            return dataclasses.replace(result, work=result.work + scouted)
    settings = problem.settings | {"threshold": threshold, "tail": tail, "budget": budget}
    with Run("lm.probability", settings, RunOptions(**options), total=budget, unit="tokens") as run:
        return tail_probability(Campaign(problem, budget, run, spent=scouted), event, run)
