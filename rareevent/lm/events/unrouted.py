"""Phrases and watermarks, until they offer ``Observable.route``."""

import dataclasses
from functools import partial
from typing import Any

from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.watermarks.detection import detection_probability
from rareevent.lm.events.watermarks.score import WatermarkScore
from rareevent.lm.observables.base import Observable
from rareevent.lm.observables.routes import Tail


def unrouted(problem: TextProblem, prompt: Any, tail: Tail, budget: int, options: Any) -> Any:
    score, model, lower = problem.observable, problem.model, tail.sign < 0
    if type(score).route is not Observable.route or len(problem.start) > 1:
        return None
    options = options._asdict() | {"max_tokens": problem.max_tokens}
    trial = problem.start.prompt_work + 64 * problem.max_tokens
    if isinstance(score, WatermarkScore) and not score.ignore_repeats and budget > 4 * trial:
        detect = partial(detection_probability, model, prompt, score, tail.threshold)
        detect = partial(detect, max_tokens=problem.max_tokens, miss=lower, strict=lower)
        first = detect(budget=trial, rng=0, progress=False)
        if min(first.value, 1 - first.value) > 3e-3:
            result = detect(budget=budget - int(first.work), **options)
            return dataclasses.replace(result, work=result.work + first.work)
    return None
