"""The one particle loop: select, move, weigh.

``advance`` is written in the subset of Python that Numba compiles. It runs as it stands for NumPy
models and as native code for compiled ones, and one seed gives the same particles either way.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numba.extending import overload
from numpy.typing import NDArray

from rareevent.arrays import Bools, Floats
from rareevent.compiled import cached_njit
from rareevent.smc.exponential import exponentiate
from rareevent.smc.resampling import Slots, ancestors_of, offspring_ends

States = NDArray[Any]
Transition = Callable[[int, States, np.random.Generator], States]
LogPotential = Callable[[int, States, States], Floats]

_GENERATOR = typeof(np.random.default_rng(0))


class Population(NamedTuple):
    """The particles after one step's weighting."""

    states: States
    log_weights: Floats  # gathered since the last selection
    weights: Floats  # the same, scaled so that the largest is 1
    total: float  # of the scaled weights: 0 after extinction, NaN after a bad potential
    log_factor: float  # the log normalizer at the last selection
    ancestors: Slots  # at the last selection
    # Ancestors come sorted, so the descendants of one initial particle stay side by side.
    family_ends: Slots
    steps_done: int


class Trace(NamedTuple):
    """One entry for each step."""

    log_normalizers: Floats
    effective_sizes: Floats
    resampled: Bools


def advance(
    transition: Transition,
    log_potential: LogPotential,
    population: Population,
    trace: Trace,
    stop: int,
    scheme: int,
    smallest_size: float,
    rng: np.random.Generator,
) -> Population:
    """Run up to step ``stop``, selecting when the effective size is at most ``smallest_size``."""
    states, log_weights, weights, total, log_factor, ancestors, family_ends, step = population
    count = len(weights)
    while step < stop and total > 0:
        selects = step > 0 and trace.effective_sizes[step - 1] <= smallest_size
        if selects:
            ends = offspring_ends(weights, total, count, rng, scheme)
            ancestors = ancestors_of(ends)
            family_ends = _surviving_families(family_ends, ends)
            log_factor = trace.log_normalizers[step - 1]
            states = _gather(states, ancestors)
        else:
            log_weights = log_weights.copy()  # the model may reuse the array that it returned
        moved = transition(step, states, rng) if step > 0 else states
        if moved.shape != states.shape:
            raise ValueError("transition must return states of the shape that it was given")
        increments = log_potential(step, states, moved)
        if len(increments) != count:
            raise ValueError("log_potential must return one number for each particle")
        states = moved
        log_weights = increments if selects else _add(log_weights, increments)
        log_scale, total, squares = exponentiate(log_weights, weights)
        trace.resampled[step] = selects
        if total > 0:
            trace.log_normalizers[step] = log_factor + log_scale + math.log(total / count)
            trace.effective_sizes[step] = total**2 / squares
        step += 1
    return Population(states, log_weights, weights, total, log_factor, ancestors, family_ends, step)


_native_advance = cached_njit(nogil=True)(advance)


def compiled_advance(
    transition: Transition, log_potential: LogPotential, states: States
) -> Callable[..., Population] | None:
    """``advance`` as native code, if both functions have been compiled for these very states."""
    compiled = [getattr(each, "nopython_signatures", ()) for each in (transition, log_potential)]
    if not all(compiled) or states.dtype.hasobject:
        return None
    state_type = typeof(states)
    wanted = _signatures(state_type)
    if all(signature in known for signature, known in zip(wanted, compiled, strict=True)):
        return _built_for(state_type)
    return None


def _signatures(states: Any) -> tuple[Any, Any]:
    return states(types.int64, states, _GENERATOR), types.float64[::1](types.int64, states, states)


@functools.cache
def _built_for(states: Any) -> Callable[..., Population]:
    """The functions enter by signature, so one build, cached on disk, serves every such model."""
    floats, slots, number, whole = types.float64[::1], types.uint32[::1], types.float64, types.int64
    fields = (states, floats, floats, number, number, slots, slots, whole)
    population = types.NamedTuple(fields, Population)
    trace = types.NamedTuple((floats, floats, types.boolean[::1]), Trace)
    functions = map(types.FunctionType, _signatures(states))
    return _native_advance.compile(
        (*functions, population, trace, whole, whole, number, _GENERATOR)
    )


@cached_njit(nogil=True)
def _add(log_weights: Floats, increments: Floats) -> Floats:
    for index in range(len(log_weights)):
        log_weights[index] += increments[index]
    return log_weights


@cached_njit(nogil=True)
def _surviving_families(family_ends: Slots, ends: Slots) -> Slots:
    """Update the families in place, and drop those left without a member."""
    kept, previous = np.uint64(0), np.uint32(0)
    for family in range(len(family_ends)):
        end = ends[np.uint32(family_ends[family] - 1)]
        family_ends[kept] = end
        kept += np.uint64(end > previous)
        previous = end
    return family_ends[:kept]


def _gather(states: States, ancestors: Slots) -> States:
    return states.take(ancestors, axis=0)


@overload(_gather)
def _compiled_gather(states, ancestors):  # type: ignore[no-untyped-def]
    """Numba's own ``take`` checks each index, and is several times slower."""

    def numbers(states, ancestors):  # type: ignore[no-untyped-def]
        gathered = np.empty_like(states)
        for slot in range(len(ancestors)):
            gathered[slot] = states[ancestors[slot]]
        return gathered

    def rows(states, ancestors):  # type: ignore[no-untyped-def]
        gathered = np.empty_like(states)
        source, target = states.reshape(len(states), -1), gathered.reshape(len(states), -1)
        for slot in range(len(ancestors)):
            for column in range(source.shape[1]):
                target[slot, column] = source[ancestors[slot], column]
        return gathered

    return numbers if states.ndim == 1 else rows
