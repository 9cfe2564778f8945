"""The probability of detection, or of a miss, from draws guided by the binomial potential."""

import dataclasses

from rareevent.arguments import as_count, as_number
from rareevent.lm.backends.table import TableModel
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.pinning import pin
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.watermarks.guided_draws import (
    FEWEST_SAMPLES,
    PILOT_SHARE,
    Guide,
    charge,
    work,
)
from rareevent.lm.events.watermarks.score import WatermarkScore, check_score
from rareevent.lm.means.result import Expectation
from rareevent.lm.observables.routes import Tail
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.status import Status

_ORDINARY = 1e-4


def detection_probability(
    model: Model,
    prompt: Prompts,
    score: WatermarkScore,
    threshold: float,
    *,
    max_tokens: int,
    budget: int = 100_000,
    miss: bool = False,
    strict: bool = False,
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> Expectation:
    """Estimate P(z >= threshold); with ``strict`` P(z > threshold); with ``miss`` the opposite.

    A pilot fits the binomial potential of arXiv 2610.11399, appendix C.1, widened to a
    beta-binomial. Colours are then drawn so as to end near the threshold, and each expected
    increment is weighted by its own prefix, which is unbiased. ``budget`` is a hard limit on
    tokens. The error bar assumes that the event happens through ordinary text. Below 1e-4 a
    network's loops over a few pairs of tokens take over, so the result is marked unreliable:
    ``probability`` finds those.
    """
    check_model("the model", model)
    check_score(score, model)
    if score.ignore_repeats:
        raise ValueError("with ignore_repeats the green count does not fix z; use lm.probability")
    threshold, max_tokens = as_number("threshold", threshold), as_count("max_tokens", max_tokens)
    start = model.start(prompt, max_tokens)
    if len(start) != 1:
        raise ValueError(f"a probability is estimated for one prompt at a time, got {len(start)}")
    least = start.prompt_work + 2 * FEWEST_SAMPLES * max_tokens
    budget = as_count(f"with max_tokens={max_tokens}, budget", budget, at_least=least)
    settings = {"model": model, "prompt": prompt, "observable": score, "threshold": threshold}
    detected = Tail(threshold, 1, strict)
    event = score.detection(detected.opposite() if miss else detected, max_tokens)
    with Run(
        "lm.detection_probability",
        settings | {"max_tokens": max_tokens, "budget": budget, "miss": miss, "strict": strict},
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=budget,
        unit="tokens",
    ) as run:
        pin(start, run, batch_size)
        pilot = event.pilot(start, max(PILOT_SHARE * budget, FEWEST_SAMPLES * max_tokens), run)
        left = budget - start.prompt_work - charge(pilot)
        result = Guide.fit(event, pilot, start).estimate(start, left, run)
    if 0 < min(result.value, 1 - result.value) < _ORDINARY and not isinstance(model, TableModel):
        own, plain = result.log_confidence_interval(), result.plain.log_confidence_interval()
        bounds = min(own[0], plain[0]), max(own[1], plain[1])
        message = "So far out, loops that these draws seldom meet may matter; use lm.probability."
        result = result.unreliable(Status.HEAVY_TAILED_WEIGHTS, message, log_bounds=bounds)
    spent = start.prompt_work + work(pilot) + result.work
    return dataclasses.replace(result, work=spent, provenance=run.provenance)
