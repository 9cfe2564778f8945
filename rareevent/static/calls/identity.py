"""Knowing a score by its values: at fixed points for ``pool``, at stored ones for a resume."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from rareevent.arrays import Bools, Floats
from rareevent.runtime.checkpoint import CheckpointError
from rareevent.runtime.evaluations import DivergedError
from rareevent.runtime.run import Run
from rareevent.static.calls.evaluator import Evaluator
from rareevent.stats.provenance import agree

# In standard deviations. The wider points see what a function does toward its rare events.
_SCALES = np.array([1.0, 1.8, 2.5, 1.8, 1.0, 2.5, 3.0, 1.8, 2.5, 3.0])
_FARTHEST_SCORE = 6.0
_SAMPLED_POINTS = 4


def signature_points(dimension: int, budget: int) -> Floats:
    """Fixed points in standard normal space, and the first once more to show any noise.

    They come from a formula, since a generator's stream may change between NumPy's releases.
    """
    count = 0 if budget < 30 else 2 if budget < 1_000 else len(_SCALES)
    cells = 10_007 * np.arange(count)[:, None] + np.arange(dimension) + 2.5
    scores = special.ndtri(np.modf(1_000 * np.sqrt(cells))[0]) * _SCALES[:count, None]
    points = np.clip(scores, -_FARTHEST_SCORE, _FARTHEST_SCORE)
    return np.concatenate([points, points[:1]])


def identify_score(
    run: Run, evaluate: Callable[[Floats, Bools], Floats], values: Floats, setting: str = "score"
) -> None:
    """Record the outputs at ``values``: the signature points, in the user's units."""
    if not len(values):
        return
    try:
        outputs = evaluate(values, np.ones(len(values), dtype=bool))
    except (DivergedError, CheckpointError):
        raise
    except Exception:  # these points are made up, so the score owes them no answer
        return
    outputs = outputs[:, :: 1 + outputs.shape[1] // 16]
    if agree(outputs[0], outputs[-1], spread=np.zeros(1)).all():
        run.identify(setting, ("", outputs[:-1].ravel().tolist()))


def identify_sampled_score(
    run: Run, evaluator: Evaluator, draw: Callable[[int, np.random.Generator], Floats]
) -> int:
    """The same where inputs can only be drawn, at draws of a fixed seed. Gives the calls spent."""
    values = draw(_SAMPLED_POINTS, np.random.default_rng(0))
    identify_score(run, partial(call_as_task, run, evaluator), np.concatenate([values, values[:1]]))
    return _SAMPLED_POINTS + 1


def call_as_task(run: Run, evaluator: Evaluator, values: Floats, remote: Bools) -> Floats:
    return run.map(evaluator, [(values, remote)], work=len)[0]


def compare_stored_calls(
    run: Run, evaluator: Evaluator, margins: Callable[[Floats], Floats]
) -> None:
    """Refuse a checkpoint whose values the score no longer gives. ``margins`` is 0 at the edge."""

    def evaluate(values: Floats) -> Floats:
        task = values, np.ones(len(values), dtype=bool)
        [(_, finished)] = run.workers.perform(evaluator, {0: task})
        return finished.output

    run.compare_calls(evaluate, margins)
