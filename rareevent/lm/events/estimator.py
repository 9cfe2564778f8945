"""The probability that a completion's score reaches a threshold."""

from dataclasses import replace
from typing import Literal

from rareevent.arguments import as_number, check_choice
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prompts import Prompts, is_one_prompt
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.guided.tails import general_route
from rareevent.lm.events.prompt_sets import PromptSet
from rareevent.lm.events.set_results import PromptSetProbability
from rareevent.lm.observables.base import ObservableLike
from rareevent.lm.observables.potentials import PotentialLike, as_potential
from rareevent.lm.observables.routes import Event, Tail
from rareevent.lm.observables.runs import as_budget, text_run
from rareevent.runtime.run import PathLike, RunOptions, Seed
from rareevent.stats.estimate import Estimate


def probability(
    model: Model,
    prompt: Prompts,
    observable: ObservableLike,
    threshold: float,
    *,
    max_tokens: int,
    budget: int | None = None,
    tail: Literal["upper", "lower"] = "upper",
    potential: PotentialLike | None = None,
    proposal: Model | None = None,
    score_prefixes: bool | None = None,
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Estimate:
    """Estimate P(observable(completion) >= threshold), or with ``tail="lower"`` P(... <= ...).

    An observable may bring an estimator of its own, as phrases, patterns and watermarks do. For
    any other event a pilot learns a forecast of the final score from the model's own samples. That
    is frozen, and then steers the draws, the cloning and the thinning of particles, a share of
    which stay plain samples: a twisted particle filter (Whiteley and Lee, 2014, "Twisted particle
    filters") with a learned twist. The estimate is unbiased whatever the forecast. Its error bar
    comes from the spread between replicates, and assumes that the search has met every likely way
    into the event. A score that only says yes or no is sampled plainly.

    prompt: text, token ids or chat messages. A list of prompts shares the budget, and gives a
        ``PromptSetProbability``.
    budget: a hard limit on the token positions put through models, all stages included. By default
        200,000, or 20,000 for each prompt of a long list.
    potential: a guess, from an unfinished completion, at the final score or at the event's chance.
    proposal: a model under which the event is likelier, such as ``model.with_prompt(...)``.
    score_prefixes: whether the score is cheap enough to take after every token, and on test texts.
        By default a text function is, unless a call takes 2 ms, and a ``Batched`` scorer is not.
    """
    check_choice("tail", tail, ("upper", "lower"))
    sought = Tail(as_number("threshold", threshold), 1 if tail == "upper" else -1)
    problem = TextProblem.checked(model, prompt, observable, max_tokens, proposal, score_prefixes)
    budget = as_budget(budget, len(problem.start))
    guess = None if potential is None else as_potential(potential)
    settings = problem.settings(prompt, score_prefixes) | {"potential": guess}
    settings |= {"threshold": sought.threshold, "tail": tail}
    settings |= {"budget": budget, "batch_size": batch_size}
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with text_run("lm.probability", settings, options, problem.start, budget) as run:
        prompts = PromptSet(problem, budget)
        problem, route, spent = replace(problem, start=prompts.for_learning), None, 0
        if guess is None and proposal is None:
            event = Event(
                start=problem.start,
                tail=sought,
                max_tokens=problem.max_tokens,
                budget=prompts.budget,
            )
            route, spent = problem.observable.route(event, run)
        if route is None:
            route, learning = general_route(problem, sought, guess, prompts.budget - spent, run)
            spent += learning
        rounds = prompts.spend(route.estimate, lambda each: [each], route.least_budget, spent, run)
    result = rounds.answers[0][0]
    if not is_one_prompt(prompt):
        result = PromptSetProbability.of(rounds, run.provenance)
    return replace(result, work=rounds.work, provenance=run.provenance)
