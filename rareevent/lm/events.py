"""The probability that a completion's score reaches a threshold."""

from typing import Literal

from rareevent.arguments import as_count, as_number, check_choice
from rareevent.estimate import Estimate
from rareevent.lm.model import Model
from rareevent.lm.observables import ObservableLike
from rareevent.lm.prompts import Prompts
from rareevent.lm.tails.question import Question
from rareevent.lm.tails.tail_probability import Tail, tail_probability
from rareevent.run import PathLike, Run, Seed


def probability(
    model: Model,
    prompt: Prompts,
    observable: ObservableLike,
    threshold: float,
    *,
    max_tokens: int,
    budget: int = 200_000,
    tail: Literal["upper", "lower"] = "upper",
    proposal: Model | None = None,
    score_prefixes: bool | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Estimate:
    """Estimate P(observable(completion) >= threshold), or with ``tail="lower"`` P(... <= ...).

    ``budget`` is a hard limit on the token positions put through models, all stages included.

    A pilot learns a forecast of the final score from the model's own samples. That is then
    frozen, and steers the draws, the cloning and the thinning of islands of particles, a share of
    which stay plain samples. The estimate is unbiased whatever the forecast, and its error bar
    comes from the spread between islands. It assumes that the pilot or the plain share can find
    every likely way into the event. This is a twisted particle filter (Whiteley and Lee, 2014)
    with a learned twist, and weight windows in place of resampling.

    ``proposal`` is a model under which the event is likelier. ``score_prefixes`` says whether the
    score is cheap enough to take after every token: by default a text function is, and a
    ``Batched`` scorer is not.
    """
    threshold, budget = as_number("threshold", threshold), as_count("budget", budget)
    check_choice("tail", tail, ("upper", "lower"))
    question = Question.pose(model, prompt, observable, max_tokens, proposal, score_prefixes)
    settings = question.settings | {"threshold": threshold, "tail": tail, "budget": budget}
    with Run(
        "lm.probability",
        settings,
        rng=rng,
        n_jobs=n_jobs,
        progress=progress,
        checkpoint=checkpoint,
        total=budget,
        unit="tokens",
    ) as run:
        return tail_probability(
            question, Tail(threshold, 1 if tail == "upper" else -1), budget, run
        )
