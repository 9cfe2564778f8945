"""A Feynman-Kac model, and one run of the particle loop on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numba.extending import is_jitted

from rareevent.arguments import as_count, check_callable
from rareevent.arrays import Floats
from rareevent.smc.loop import (
    LogPotential,
    Population,
    States,
    Trace,
    Transition,
    advance,
    compiled_advance,
)
from rareevent.smc.resampling import SCHEMES, Scheme

Sampler = Callable[[int, np.random.Generator], States]

# Compiled code hands control back this often, so that an interrupt is heard.
_PARTICLE_STEPS_A_CALL = 20_000_000


@dataclass(frozen=True)
class FeynmanKac:
    """A Markov chain whose paths are weighted by a product of potentials.

    The functions work on all particles at once, the first axis of an array:

    - ``initial(count, rng)`` draws the states of step 0;
    - ``transition(step, previous, rng)`` draws those of steps 1 to ``steps - 1``, as a new array;
    - ``log_potential(step, previous, states)`` weighs each of the ``steps`` steps. ``-inf`` kills
      a particle. At step 0, ``previous`` is ``states``.

    If the last two are compiled with ``numba.njit``, the whole loop runs as native code.
    """

    initial: Sampler
    transition: Transition
    log_potential: LogPotential
    steps: int

    def __post_init__(self) -> None:
        for name in ("initial", "transition", "log_potential"):
            check_callable(name, getattr(self, name))
        object.__setattr__(self, "steps", as_count("steps", self.steps))

    def with_proposal(
        self, transition: Transition, log_ratio: LogPotential, initial: Sampler | None = None
    ) -> "FeynmanKac":
        """The model with the same normalizers and targets, drawn from a proposal.

        ``log_ratio(step, previous, states)`` is the log of the model's transition density over
        the proposal's. It is called at step 0 only if ``initial`` replaces the initial law.
        """
        log_potential, first_step = self.log_potential, int(initial is None)

        def corrected(step: int, previous: States, states: States) -> Floats:
            if step < first_step:
                return log_potential(step, previous, states)
            return log_potential(step, previous, states) + log_ratio(step, previous, states)

        if is_jitted(log_potential) and is_jitted(log_ratio):
            corrected = njit(corrected)
        return FeynmanKac(initial or self.initial, transition, corrected, self.steps)


@dataclass(frozen=True)
class Selection:
    """How particles are resampled: by ``scheme``, at an effective share of ``below`` or less."""

    scheme: Scheme
    below: float = 1.0


def simulate(
    model: FeynmanKac,
    particles: int,
    selection: Selection,
    rng: np.random.Generator,
    *,
    keep_history: bool = False,
    finished: Callable[[], bool] | None = None,
) -> tuple[Population, Trace, dict[str, Any]]:
    """One run: its last population, its trace, and its history if that is kept.

    ``finished`` is asked after each step, for models that learn their length as they run.
    """
    population = _initial_population(model, particles, rng)
    trace = Trace(np.full(model.steps, -np.inf), np.zeros(model.steps), np.zeros(model.steps, bool))
    scheme = SCHEMES.index(selection.scheme)
    smallest_size = np.inf if selection.below >= 1 else selection.below * particles
    stepwise = keep_history or finished is not None
    stride = 1 if stepwise else max(1, _PARTICLE_STEPS_A_CALL // particles)
    history: list[tuple[Any, ...]] = []
    while population.steps_done < model.steps and population.total > 0:
        # The first two steps run in Python, which checks the functions and has Numba compile them.
        warm = population.steps_done >= 2
        stop = min(population.steps_done + (stride if warm else min(stride, 2)), model.steps)
        arguments = (population, trace, stop, scheme, smallest_size, rng)
        functions = model.transition, model.log_potential
        if warm and (native := compiled_advance(*functions, population.states)):
            population = native(*functions, *arguments)
        else:
            transition, log_potential = _checked_functions(model)
            population = advance(transition, log_potential, *arguments)
        _refuse_bad_weights(population)
        if keep_history:
            selected = trace.resampled[stop - 1]
            parents = population.ancestors if selected else np.arange(particles, dtype=np.uint32)
            history.append((population.states.copy(), population.log_weights.copy(), parents))
        if finished is not None and finished():
            break
    columns = map(np.stack, zip(*history, strict=True))
    names = ("state_history", "log_weight_history", "ancestors")
    return population, trace, dict(zip(names, columns, strict=False))


def draw_states(name: str, sampler: Sampler, count: int, rng: np.random.Generator) -> States:
    """``count`` states from a user's sampler, which the error calls ``name``."""
    states = np.asarray(sampler(count, rng), order="C")
    if states.shape[:1] != (count,):
        raise ValueError(
            f"{name}(count, rng) must return an array with count = {count} rows, "
            f"got shape {states.shape}"
        )
    return states


def _initial_population(model: FeynmanKac, particles: int, rng: np.random.Generator) -> Population:
    return Population(
        states=draw_states("initial", model.initial, particles, rng),
        log_weights=np.zeros(particles),
        weights=np.empty(particles),
        total=float(particles),
        log_factor=0.0,
        ancestors=np.empty(0, np.uint32),
        family_ends=np.arange(1, particles + 1, dtype=np.uint32),
        steps_done=0,
    )


def _checked_functions(model: FeynmanKac) -> tuple[Transition, LogPotential]:
    def transition(step: int, previous: States, rng: np.random.Generator) -> States:
        return np.asarray(model.transition(step, previous, rng), order="C")

    def log_potential(step: int, previous: States, states: States) -> Floats:
        values = np.asarray(model.log_potential(step, previous, states))
        if values.dtype == bool:
            raise TypeError("log_potential must return logs: use np.where(alive, 0.0, -np.inf)")
        if values.shape not in ((len(states),), (len(states), 1)):
            raise ValueError(
                f"log_potential must return one number for each of the {len(states)} particles, "
                f"got shape {values.shape} at step {step}"
            )
        return np.ascontiguousarray(values.reshape(-1), dtype=np.float64)

    return transition, log_potential


def _refuse_bad_weights(population: Population) -> None:
    if np.isnan(population.total):
        index = int(np.argmin(population.log_weights < np.inf))
        raise ValueError(
            f"log_potential gave NaN or +inf at step {population.steps_done - 1} for the state "
            f"{population.states[index]!r}. Return -inf to kill a particle."
        )
