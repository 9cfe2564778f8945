"""One step of the particle method, on its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.runtime.run import Run, RunOptions, Seed
from rareevent.smc.loop import States
from rareevent.smc.model import Sampler, draw_states
from rareevent.stats.estimate import Estimate


@dataclass(frozen=True, kw_only=True, repr=False)
class ParticleUpdate(Estimate, tag="ParticleUpdate"):
    """One weighting step. The estimate is ``normalizer`` times the weighted mean of a function."""

    normalizer: float
    states: States
    weights: Floats  # they sum to 1, and are equal when every potential was zero
    variance_bound: float


def particle_update(
    initial: Sampler,
    transition: Callable[[States, np.random.Generator], States],
    potential: Callable[[States], ArrayLike],
    function: Callable[[States], ArrayLike],
    *,
    normalizer: float = 1.0,
    particles: int = 10_000,
    rng: Seed = None,
) -> ParticleUpdate:
    """Estimate ``normalizer * E[potential(Y) * function(Y)]``, Y being one transition from X.

    X comes from ``initial(count, rng)`` and Y from ``transition(states, rng)``. The normalizer,
    potential and function lie in [0, 1]. The estimate is unbiased, also when every potential is
    zero, and its variance is at most ``normalizer**2 / (4 * particles)``.
    """
    particles = as_count("particles", particles)
    [normalizer] = _in_unit_range("normalizer", normalizer, 1).tolist()
    settings: dict[str, Any] = {
        "initial": initial,
        "transition": transition,
        "potential": potential,
    }
    settings |= {"function": function, "normalizer": normalizer, "particles": particles}
    with Run("particle_update", settings, RunOptions(rng)) as run:
        generator = run.generator()
        states = transition(draw_states("initial", initial, particles, generator), generator)
    potentials = _in_unit_range("potential", potential(states), particles)
    products = potentials * _in_unit_range("function", function(states), particles)
    fields: dict[str, Any] = {"work": particles, "provenance": run.provenance}
    fields["log_scale"] = math.log(normalizer) if normalizer else -math.inf
    if np.isin(products, (0, 1)).all():
        estimate = Estimate.from_hits(int(products.sum()), particles, **fields)
    else:
        estimate = Estimate.from_samples(products, quantity="probability", **fields)
    total = float(potentials.sum())
    return ParticleUpdate(
        **estimate.estimate_fields(),
        normalizer=normalizer * total / particles,
        states=states,
        weights=potentials / total if total else np.full(particles, 1 / particles),
        variance_bound=normalizer**2 / (4 * particles),
    )


def _in_unit_range(name: str, values: ArrayLike, count: int) -> Floats:
    numbers = np.asarray(values, dtype=np.float64).reshape(-1)
    if len(numbers) != count or not ((numbers >= 0) & (numbers <= 1)).all():
        raise ValueError(f"{name} must give {count:,} value(s) in [0, 1], got {numbers}")
    return numbers
