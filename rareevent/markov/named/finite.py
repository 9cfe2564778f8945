"""Exact stopped kernels and normalizers of finite Markov chains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from rareevent.arguments import as_count
from rareevent.arrays import Bools, Floats
from rareevent.compiled import cached_njit
from rareevent.markov.steppers.loop import CEMETERY, HIT, RETURN
from rareevent.stats.result import Result

_MOST_BAND_ENTRIES = 10**8


@dataclass(frozen=True, kw_only=True)
class StoppedKernel(Result, tag="StoppedKernel"):
    """The probability of each outcome, from each state. The cemetery is neither set in time."""

    hit: Floats
    returned: Floats
    cemetery: Floats
    max_steps: int | None

    def bracket(self, start: int | ArrayLike) -> tuple[float, float]:
        """Limits on the chance of a hit with no step limit, from a state or a law on states.

        The lower is the chance of a hit within ``max_steps``; the cemetery adds the rest.
        """
        law = as_distribution(start, len(self.hit))
        low = float(law @ self.hit)
        return low, low if self.max_steps is None else low + float(law @ self.cemetery)


def stopped_kernel(
    transition: Any, target: ArrayLike, returned: ArrayLike = (), *, max_steps: int | None = None
) -> StoppedKernel:
    """The exact law of how a finite chain stops: at ``target``, at ``returned``, or not in time.

    ``transition`` is a dense or sparse stochastic matrix. The two sets are disjoint, and given as
    indices or masks. A start in a set counts with no step. Without ``max_steps`` this is the limit
    law, whose cemetery holds the paths that never stop. Nothing is ever subtracted, so small
    probabilities keep all their digits, down to about 1e-300.
    """
    matrix = as_transition(transition)
    size = matrix.shape[0]
    if matrix.shape != (size, size):
        raise ValueError(f"transition must be square, got shape {matrix.shape}")
    hits, returns = _as_mask("target", target, size), _as_mask("returned", returned, size)
    if (hits & returns).any():
        raise ValueError(f"state {(hits & returns).argmax()} is in both target and returned")
    live = ~(hits | returns)
    outcomes = np.zeros((size, 3))
    outcomes[:, HIT], outcomes[:, RETURN] = hits, returns
    inner, exits = matrix[live][:, live], matrix[live] @ outcomes
    if max_steps is not None:
        max_steps = as_count("max_steps", max_steps, at_least=0)
        outcomes[live] = _within(inner, exits, max_steps)
    elif live.any():
        outcomes[live] = _in_the_limit(inner, exits)
    columns = {"hit": HIT, "returned": RETURN, "cemetery": CEMETERY}
    laws = {name: outcomes[:, column].copy() for name, column in columns.items()}
    return StoppedKernel(**laws, max_steps=max_steps)


def _within(inner: sparse.csr_array, exits: Floats, steps: int) -> Floats:
    outcomes = np.zeros(exits.shape)
    outcomes[:, CEMETERY] = 1
    size = len(exits)
    if size**3 * steps.bit_length() >= steps * (10 * inner.nnz + 100_000):
        for _ in range(steps):
            outcomes = inner @ outcomes + exits
        return outcomes
    # Few states and many steps: double the stride, with the exits gathered along it.
    stride = inner.toarray()
    for bit in reversed(f"{steps:b}"):
        if bit == "1":
            outcomes = stride @ outcomes + exits
        stride, exits = stride @ stride, stride @ exits + exits
        totals = stride.sum(axis=1, keepdims=True) + exits.sum(axis=1, keepdims=True)
        stride, exits = stride / totals, exits / totals
    return outcomes


def _in_the_limit(inner: sparse.csr_array, exits: Floats) -> Floats:
    order = reverse_cuthill_mckee(inner)
    entries = inner[order][:, order].tocoo()
    reach = int(np.abs(entries.row - entries.col).max(initial=0))
    if len(exits) * (2 * reach + 1) > _MOST_BAND_ENTRIES:
        raise ValueError(
            f"solving {len(exits):,} states that link {reach:,} apart would take over 800 MB; "
            "give max_steps, or simulate with hitting_probability"
        )
    band = np.zeros((len(exits), 2 * reach + 1))
    band[entries.row, entries.col - entries.row + reach] = entries.data
    outcomes = np.empty(exits.shape)
    outcomes[order] = _eliminate(band, exits[order])
    return outcomes


@cached_njit()
def _eliminate(band: Floats, exits: Floats) -> Floats:
    """Remove the states one by one, as Grassmann, Taksar and Heyman (1985) do.

    ``band[i, reach + k]`` leads from state i to i + k. Gaussian elimination would divide by one
    minus the chance of staying, which rounds to zero in a deep well; this sums the ways out.
    """
    size, reach = len(band), band.shape[1] // 2
    for state in range(size):
        width = min(reach, size - 1 - state)
        onward, ends = band[state, reach + 1 :], exits[state]
        leaving = ends[0] + ends[1] + ends[2]
        for step in range(width):
            leaving += onward[step]
        if leaving == 0:
            ends[CEMETERY] = leaving = 1.0
        for step in range(width):
            onward[step] /= leaving
        for outcome in range(3):
            ends[outcome] /= leaving
        for gap in range(1, width + 1):
            row = band[state + gap, reach - gap :]
            entering = row[0]
            if entering > 0:
                for step in range(width):
                    row[step + 1] += entering * onward[step]
                for outcome in range(3):
                    exits[state + gap, outcome] += entering * ends[outcome]
    for state in range(size - 1, -1, -1):
        for gap in range(1, min(reach, size - 1 - state) + 1):
            for outcome in range(3):
                exits[state, outcome] += band[state, reach + gap] * exits[state + gap, outcome]
    return exits


def finite_log_normalizers(
    initial: ArrayLike, transitions: Sequence[Any], potentials: Sequence[ArrayLike]
) -> Floats:
    """The exact log normalizer of each prefix of a Feynman-Kac model on finite spaces.

    There is one potential, a vector over the states, for the start and for each transition.
    """
    if len(potentials) != len(transitions) + 1:
        raise ValueError("give one potential more than there are transitions")
    law = as_distribution(initial, len(np.asarray(potentials[0])))
    log_factors = np.full(len(potentials), -np.inf)
    for step, potential in enumerate(potentials):
        law = law @ as_transition(transitions[step - 1]) if step else law
        weights = np.asarray(potential, dtype=np.float64)
        if weights.shape != law.shape or not ((weights >= 0) & (weights < np.inf)).all():
            raise ValueError(f"potential {step} must be {len(law)} finite numbers from 0 up")
        if not (total := law @ weights):
            break
        log_factors[step], law = np.log(total), law * weights / total
    return log_factors.cumsum()


def as_transition(given: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(given if sparse.issparse(given) else np.asarray(given), dtype=float)
    if matrix.ndim != 2 or not (matrix.data >= 0).all():
        raise ValueError("a transition must be a matrix of nonnegative probabilities")
    totals = matrix.sum(axis=1)
    if (wrong := ~np.isclose(totals, 1, rtol=0, atol=1e-9)).any():
        raise ValueError(
            f"row {wrong.argmax()} of the transition sums to {totals[wrong][0]}, not 1"
        )
    return matrix + 0 * matrix  # a copy, with repeated entries summed


def as_distribution(start: int | ArrayLike, size: int) -> Floats:
    if np.ndim(start) == 0:
        return np.eye(1, size, as_count("start", start, at_least=0, at_most=size - 1))[0]
    law = np.asarray(start, dtype=np.float64)
    if law.shape != (size,) or not ((law >= 0).all() and np.isclose(law.sum(), 1)):
        raise ValueError(
            f"the start must be a state's index, or {size} probabilities that sum to 1"
        )
    return law


def _as_mask(name: str, given: ArrayLike, size: int) -> Bools:
    states = np.atleast_1d(np.array(list(given) if isinstance(given, set) else given))
    if states.dtype == bool and states.shape == (size,):
        return states
    if states.dtype == bool or not np.isin(states, np.arange(size)).all():
        raise ValueError(f"{name} must be indices below {size}, or a mask of that length")
    return np.isin(np.arange(size), states)
