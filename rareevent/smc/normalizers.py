"""Estimating the normalizers of a Feynman-Kac model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rareevent.arguments import as_count, as_number, check_choice
from rareevent.arrays import Bools, Floats, Ints
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.runtime.signatures import function_signature
from rareevent.smc.genealogy import (
    Record,
    effective_families,
    normalizer_estimate,
    record_run,
)
from rareevent.smc.loop import States
from rareevent.smc.model import FeynmanKac, Selection, simulate
from rareevent.smc.resampling import SCHEMES, Scheme
from rareevent.stats.estimate import Estimate
from rareevent.stats.status import Status
from rareevent.stats.weights import LogWeights

_MOST_PARTICLES = 10**8  # about 7 GB, if each is one number
_SIGNATURE_SIZE = 4


@dataclass(frozen=True, kw_only=True, repr=False)
class ParticleEstimate(Estimate, tag="ParticleEstimate"):
    """The last normalizer of a particle run, with the run's output.

    The arrays by step end where the last particle died, if it did. With several replicates they
    are means, and ``states`` holds an equal, resampled part of each replicate.
    """

    log_normalizers: Floats  # of each prefix
    effective_sizes: Floats
    resampled: Bools | Floats  # whether particles were selected before each step
    replicate_log_values: Floats
    effective_families: float
    states: States
    log_weights: Floats  # their exponentials sum to the estimate
    families: Ints  # equal for particles that share an initial ancestor
    state_history: States | None = None  # (steps, particles, ...)
    log_weight_history: Floats | None = None
    ancestors: NDArray[np.uint32] | None = None  # each particle's index one step earlier

    def expectation(self, function: Callable[[States], ArrayLike]) -> Estimate:
        """The weighted mean of ``function(states)``, with an error bar from the families.

        It is consistent, with a bias of order 1 / particles (Chan and Lai, 2013).
        """
        weights = LogWeights(self.log_weights).normalized
        alive = weights > 0
        weights = weights[alive]
        values = np.asarray(function(self.states[alive]), dtype=np.float64).reshape(len(weights))
        mean = float(weights @ values)
        errors = np.bincount(self.families[alive], weights * (values - mean))
        freedom = max(self.effective_families - 1, 1.0)
        estimate = Estimate(
            scaled_value=mean,
            scaled_error=math.sqrt(float(errors @ errors) * (1 + 1 / freedom)),
            degrees_of_freedom=freedom,
            work=self.work,
            work_unit=self.work_unit,
        )
        if not self.reliable:
            return estimate.unreliable(self.status, self.message)
        if np.ptp(values) == 0:
            message = "The function is the same at every particle, so its spread is unknown."
            return estimate.unreliable(Status.UNOBSERVED, message)
        return estimate

    def trajectories(self) -> States:
        """The path that led to each final particle: (steps, particles, ...)."""
        if self.state_history is None or self.ancestors is None:
            raise ValueError("trajectories need a run with keep_history=True")
        paths = np.empty_like(self.state_history)
        lineage = np.arange(paths.shape[1])
        for step in reversed(range(len(paths))):
            paths[step] = self.state_history[step, lineage]
            lineage = self.ancestors[step, lineage]
        return paths


def feynman_kac(
    model: FeynmanKac,
    *,
    particles: int = 10_000,
    replicates: int = 1,
    resampling: Scheme = "systematic",
    resample_below: float = 0.5,
    keep_history: bool = False,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> ParticleEstimate:
    """Estimate the mean product of a model's potentials, and that of every prefix.

    Particles are resampled when their effective size falls to ``resample_below`` times their
    number: 1 resamples at every step and 0 never. The estimate is unbiased for any number of
    particles, under every scheme (Del Moral, 2004). A run in which all die counts as zero.

    One run takes its error bar from the spread among the descendants of different initial
    particles (Lee and Whiteley, 2018). Its variance is unbiased for multinomial resampling at
    every step, and a little too large otherwise. Several ``replicates`` use their own spread.
    Memory is proportional to ``particles``, and to the steps too with ``keep_history``.
    """
    if not isinstance(model, FeynmanKac):
        raise TypeError(f"model must be a FeynmanKac, got {type(model).__name__}")
    particles, replicates = population_sizes(particles, replicates, keep_history)
    check_choice("resampling", resampling, SCHEMES)
    if not 0 <= as_number("resample_below", resample_below) <= 1:
        raise ValueError(f"resample_below must lie between 0 and 1, got {resample_below!r}")
    selection = Selection(resampling, float(resample_below))
    settings = {"model": model, "particles": particles, "replicates": replicates}
    settings |= {"selection": selection, "keep_history": keep_history}
    work, unit = particles * model.steps, "particle steps"
    with Run(
        "feynman_kac",
        settings,
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=work * replicates,
        unit=unit,
    ) as run:
        run.identify("model", function_signature(partial(_first_steps, model)))
        shared = (model, particles, selection, -(-particles // replicates), keep_history)
        tasks = [(*shared, generator) for generator in run.generators(replicates)]
        records = run.map(_replicate, tasks, work=work)
    estimate = normalizer_estimate(
        records,
        particles,
        quantity="nonnegative",
        work=particles * sum(len(record["resampled"]) for record in records),
        work_unit=unit,
        provenance=run.provenance,
    )
    return ParticleEstimate(**estimate.estimate_fields(), **particle_output(records))


def _first_steps(model: FeynmanKac) -> Floats:
    """The states and potentials of a few particles on fixed random numbers."""
    rng, seen = np.random.default_rng(0), [np.array([float(model.steps)])]
    previous = states = model.initial(_SIGNATURE_SIZE, rng)
    for step in range(min(model.steps, _SIGNATURE_SIZE)):
        if step:
            previous, states = states, model.transition(step, states.copy(), rng)
        seen += [np.ravel(states)[:_SIGNATURE_SIZE], model.log_potential(step, previous, states)]
    return np.concatenate(seen)


def _replicate(
    model: FeynmanKac,
    particles: int,
    selection: Selection,
    kept: int,
    keep_history: bool,
    rng: np.random.Generator,
) -> Record:
    population, trace, history = simulate(
        model, particles, selection, rng, keep_history=keep_history
    )
    return record_run(population, trace, selection, kept, rng) | history


def population_sizes(particles: int, replicates: int, keep_history: bool) -> tuple[int, int]:
    """The checked numbers of particles and of replicates."""
    replicates = as_count("replicates", replicates)
    if keep_history and replicates > 1:
        raise ValueError("keep_history needs a single run; leave replicates at 1")
    return as_count("particles", particles, at_most=_MOST_PARTICLES), replicates


def particle_output(records: list[Record]) -> dict[str, Any]:
    """The fields that a ``ParticleEstimate`` adds to an ``Estimate``."""
    names = ("log_normalizers", "effective_sizes", "resampled", "states", "log_weights", "families")
    output = {
        "replicate_log_values": np.array([record["log_normalizers"][-1] for record in records]),
        "effective_families": effective_families(records),
    }
    if len(records) == 1:
        kept = (*names, "state_history", "log_weight_history", "ancestors")
        return output | {name: records[0].get(name) for name in kept}
    log_count = math.log(len(records))
    log_totals = np.logaddexp.reduce(by_step(records, "log_normalizers", -np.inf))
    labels = [np.unique(record["families"], return_inverse=True)[1] for record in records]
    return output | {
        "log_normalizers": log_totals - log_count,
        "effective_sizes": by_step(records, "effective_sizes", 0).mean(axis=0),
        "resampled": by_step(records, "resampled", 0).mean(axis=0),
        "states": np.concatenate([record["states"] for record in records]),
        "log_weights": np.concatenate([record["log_weights"] for record in records]) - log_count,
        "families": np.concatenate([own + run * len(own) for run, own in enumerate(labels)]),
    }


def by_step(records: list[Record], name: str, after_extinction: float) -> Floats:
    """One of the runs' columns as a table: (runs, steps)."""
    rows = [record[name] for record in records]
    table = np.full((len(rows), max(map(len, rows))), after_extinction, dtype=np.float64)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table
