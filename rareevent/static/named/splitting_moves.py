"""The space in which splitting's particles live, and the kernel that moves them in a level."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import check_callable
from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.smc.loop import States
from rareevent.smc.model import Sampler
from rareevent.smc.moves import CrankNicolson, Metropolis, Move
from rareevent.static.calls.evaluator import Evaluator
from rareevent.static.inputs.joint import Inputs
from rareevent.static.named.conversions import as_law, normal_map
from rareevent.static.named.families import Categorical
from rareevent.static.named.laws import Law

LevelKernel = Callable[[float, States, np.random.Generator], States]
Kernel = Move | LevelKernel | Sequence[ArrayLike] | Floats | None

_TOLERANCE = 1e-9  # relative to each probability


class KernelUnavailableError(Exception):
    """A mutation kernel is missing, or breaks its conditions."""


@dataclass(frozen=True)
class Space:
    """Draws of the inputs, as the kernel sees them, and the way to the user's units."""

    draw: Sampler
    to_values: Callable[[States], States]
    evaluator: Evaluator
    kernel: Move | LevelKernel


class Mutation:
    """The kernel at work in one run: it counts score calls, and tunes its move if allowed."""

    def __init__(self, space: Space, tunes: bool) -> None:
        self._space, self._kernel, self._tunes = space, space.kernel, tunes
        self.calls = 0

    def scores(self, states: States) -> Floats:
        self.calls += len(states)
        if not len(states):
            return np.empty(0)
        return self._space.evaluator(self._space.to_values(states))[:, 0]

    def __call__(
        self, level: float, states: States, scores: Floats, rng: np.random.Generator
    ) -> tuple[States, Floats]:
        """New particles in the level, and their scores."""
        if isinstance(self._kernel, Move):
            return self._sweep(self._kernel, level, states.copy(), scores.copy(), rng)
        moved = np.asarray(self._kernel(level, states.copy(), rng))
        if moved.shape != states.shape:
            raise ValueError(
                f"kernel(level, states, rng) must return shape {states.shape}, not {moved.shape}"
            )
        scores = self.scores(moved)
        if scores.min() < level:
            raise KernelUnavailableError(
                f"The kernel left the level {level:g}, for a state with score {scores.min():g}."
            )
        return moved, scores

    def _sweep(
        self, move: Move, level: float, states: States, scores: Floats, rng: np.random.Generator
    ) -> tuple[States, Floats]:
        for _ in range(move.sweeps):
            proposed, log_ratios = move.propose(states, rng)
            if np.isnan(log_ratios).any():
                raise ValueError("the move's log acceptance ratio is NaN; check its log density")
            # The ratio is cheap and the score dear, so the ratio goes first.
            [tried] = np.nonzero(log_ratios > -rng.standard_exponential(len(states)))
            tried_scores = self.scores(proposed[tried])
            inside = tried_scores >= level
            accepted = tried[inside]
            states = states.astype(np.result_type(states, proposed), copy=False)
            states[accepted], scores[accepted] = proposed[accepted], tried_scores[inside]
            if self._tunes:
                self._kernel = move = move.tuned(len(accepted) / len(states))
        return states, scores


def is_sampler(inputs: Any) -> bool:
    return callable(inputs) and not hasattr(inputs, "ppf")


def as_space(
    evaluator: Evaluator, inputs: Any, kernel: Kernel, levels: Floats | None = None
) -> Space:
    """The space for these inputs and this kernel. Matrices need fixed ``levels``."""
    if levels is not None and len(levels) == 1:  # nothing is ever moved
        kernel = (
            CrankNicolson()
            if isinstance(kernel, CrankNicolson) and not is_sampler(inputs)
            else _stay
        )
    if kernel is None:
        raise KernelUnavailableError("No kernel was given; pass a move or a function.")
    if isinstance(kernel, CrankNicolson):
        dimension, to_values = _normal_space(None if is_sampler(inputs) else inputs)
        return Space(lambda n, rng: normal_points(n, dimension, rng), to_values, evaluator, kernel)
    law = None if is_sampler(inputs) else as_law("inputs", inputs)
    if isinstance(kernel, Metropolis) and kernel.log_density is None:
        if law is None:
            raise KernelUnavailableError("Metropolis needs log_density when inputs is a sampler.")
        kernel = dataclasses.replace(kernel, log_density=law.log_density)
    if isinstance(kernel, Sequence | np.ndarray):
        kernel = _finite_kernel(evaluator, law, kernel, levels)
    if not isinstance(kernel, Move):
        check_callable("kernel", kernel)
    return Space(inputs if law is None else law.sample, np.asarray, evaluator, kernel)


def _stay(level: float, states: States, rng: np.random.Generator) -> States:
    return states


def _normal_space(inputs: Any) -> tuple[int, Callable[[Floats], Floats]]:
    if isinstance(inputs, Law):
        if (space := normal_map(inputs)) is not None:
            return inputs.dimension, space.from_normal
    elif inputs is not None:
        parsed = Inputs(inputs)
        return parsed.dimension, parsed.values
    raise KernelUnavailableError(
        "CrankNicolson needs inputs that map to normal variables, such as scipy.stats "
        "distributions; pass kernel=Metropolis(...) or your own function."
    )


def _finite_kernel(
    evaluator: Evaluator, law: Law | None, given: Any, levels: Floats | None
) -> LevelKernel:
    """A kernel from one transition matrix for each level but the last, once they are verified."""
    if levels is None or not (isinstance(law, Categorical) and law.dimension == 1):
        raise TypeError("transition matrices need fixed levels and inputs=Categorical([...])")
    [masses] = law.probabilities
    matrices = np.array(given, dtype=np.float64)
    if matrices.shape != (len(levels) - 1, len(masses), len(masses)):
        raise KernelUnavailableError(
            f"Give one {len(masses)} x {len(masses)} matrix for each of the first "
            f"{len(levels) - 1} levels; got shape {matrices.shape}."
        )
    scores = evaluator(np.arange(len(masses), dtype=np.float64)[:, None])[:, 0]
    for level, matrix in zip(levels, matrices, strict=False):
        if fault := _fault(matrix, masses, scores >= level):
            raise KernelUnavailableError(f"The matrix for the level {level:g} {fault}.")
    cumulative = dict(zip(levels, matrices.cumsum(axis=2), strict=False))

    def kernel(level: float, states: States, rng: np.random.Generator) -> States:
        moved = np.empty(states.shape)
        for state in np.unique(states):
            row, here = cumulative[level][int(state)], states == state
            moved[here] = np.searchsorted(row, rng.random(here.sum()) * row[-1], side="right")
        return moved

    return kernel


def _fault(matrix: Floats, masses: Floats, inside: Any) -> str:
    rows = matrix[inside]
    if not ((rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, rtol=_TOLERANCE, atol=0)):
        return "has a row that is not a probability distribution"
    if rows[:, ~inside].any():
        return "leaves that level"
    if not np.allclose(masses[inside] @ rows[:, inside], masses[inside], rtol=_TOLERANCE, atol=0):
        return "does not leave the inputs' law, given that level, invariant"
    return ""
