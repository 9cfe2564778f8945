"""The multistate Bennett acceptance ratio: pooling samples from several related laws."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count
from rareevent.arrays import Floats, Ints
from rareevent.multistate.chains import ChainLayout, looks_like_chains
from rareevent.multistate.mixture import Mixture, UnsupportedSampleError, refuse_bad_sample
from rareevent.multistate.normalizers import Normalizers, linked_groups
from rareevent.multistate.reweighting import Reweighting
from rareevent.multistate.solver import solve
from rareevent.multistate.states import DenseStates, States, TiltedStates
from rareevent.stats.chain_diagnostics import ChainDiagnostics, diagnose_chains
from rareevent.stats.status import Status

MOST_STATES = 5_000  # each step factorises a K x K matrix


def mbar(
    log_density: ArrayLike,
    counts: ArrayLike,
    *,
    chains: ArrayLike | None = None,
    origins: ArrayLike | None = None,
    max_iterations: int = 200,
) -> Reweighting:
    """Estimate the ratios of K normalizing constants, and weights for any target, by MBAR.

    ``log_density[k, n]`` is state k's unnormalised log density at sample n (minus a reduced
    potential), with ``-inf`` where it is zero. ``counts[k]`` samples came from state k, and may
    be none. The matrix is streamed and not copied, so leave it unchanged while using the result.

    The estimates are consistent, with a bias of order 1 / N. Error bars are asymptotic, and allow
    for Markov chains: ``chains`` gives each sample's chain, whose samples are in time order, and
    ``origins`` gives each sample's state unless the samples are sorted by state. A chain may pass
    through several states. Without ``chains`` the samples count as independent, in any order,
    unless neighbours resemble each other; then each state's samples count as one chain.

    If the solver does not converge, some states do not overlap, or the chains have not mixed, the
    result's ``reliable`` is false and a ``RuntimeWarning`` says why.

    Shirts and Chodera (2008), "Statistically optimal analysis of samples from multiple
    equilibrium states".
    """
    matrix = np.asarray(log_density)
    if matrix.dtype.kind not in "fiu":
        matrix = matrix.astype(np.float64)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"log_density must be (states, samples), got shape {matrix.shape}")
    states = DenseStates(log_density=matrix)
    return _announced(reweight(states, counts, chains, origins, max_iterations))


def mbar_tilted(
    values: ArrayLike,
    tilts: ArrayLike,
    counts: ArrayLike,
    *,
    chains: ArrayLike | None = None,
    origins: ArrayLike | None = None,
    max_iterations: int = 200,
) -> Reweighting:
    """``mbar`` for ``log_density[k, n] = tilts[k] * values[n]``, which is never stored.

    State k is one base law times ``exp(tilts[k] * value)``, so a tilt of 0 is the base law itself.
    """
    states = TiltedStates(values=_finite("values", values), tilts=_finite("tilts", tilts))
    return _announced(reweight(states, counts, chains, origins, max_iterations))


def reweight(
    states: States,
    counts: ArrayLike,
    chains: ArrayLike | None = None,
    origins: ArrayLike | None = None,
    max_iterations: int = 200,
) -> Reweighting:
    """``mbar`` without the warning, for callers that report the status themselves."""
    sizes = _check_counts(counts, states)
    if chains is None and looks_like_chains(states, sizes):
        chains = np.repeat(np.arange(len(sizes)), sizes) if origins is None else origins
    labels, sources = _check_chains(chains, origins, sizes)
    rows = np.flatnonzero(sizes)
    try:
        solution = solve(
            states, rows, sizes[rows].astype(float), as_count("max_iterations", max_iterations)
        )
    except UnsupportedSampleError:
        refuse_bad_sample(states, rows)
    normalizers = Normalizers.build(solution)
    if normalizers.logs[0] == -np.inf:
        raise ValueError("state 0 has zero density at every sample; put a sampled state first")

    pairwise = normalizers.pairwise_errors()
    for state in normalizers.uncovered:
        pairwise[state] = pairwise[:, state] = np.inf
    groups = linked_groups(pairwise)
    errors = pairwise[0]
    diagnostics: list[ChainDiagnostics | None] = [None] * len(sizes)
    if labels is not None and sources is not None:
        layout = ChainLayout.build(labels, sources)
        errors = normalizers.chain_errors(layout)
        diagnostics = _diagnose(solution.mixture, layout)
    status, message = _verdict(solution.converged, groups, diagnostics)
    known = np.isin(np.arange(len(sizes)), next(group for group in groups if 0 in group))
    errors = np.where(known & (status in (Status.SUCCESS, Status.POOR_OVERLAP)), errors, np.inf)
    errors[0] = 0.0
    return Reweighting(
        log_normalizers=normalizers.logs - normalizers.logs[0],
        standard_errors=errors,
        overlap=normalizers.products * sizes,
        counts=sizes,
        states=states,
        chains=labels,
        origins=sources,
        diagnostics=tuple(diagnostics),
        status=status,
        message=message,
    )


def _diagnose(mixture: Mixture, layout: ChainLayout) -> list[ChainDiagnostics | None]:
    """For each state, what the worst of its traces shows."""
    diagnostics: list[ChainDiagnostics | None] = [None] * mixture.states.shape[0]
    log_mixture = mixture.log_density()
    for state, samples in layout.traces():
        found = map(diagnose_chains, mixture.states.traces(state, samples, log_mixture))
        diagnostics[state] = max(found, key=lambda each: (not each.reliable, each.r_hat))
    return diagnostics


def _verdict(
    converged: bool, groups: list[Ints], diagnostics: list[ChainDiagnostics | None]
) -> tuple[Status, str]:
    for state, found in enumerate(diagnostics):
        if found is not None and not found.reliable:
            return found.status, f"State {state}: {found.message}"
    if not converged:
        return Status.NOT_CONVERGED, (
            "The solver did not converge. Check that the counts can have produced these samples, "
            "then raise max_iterations."
        )
    if len(groups) > 1:
        names = [
            f"state {group[0]} overlaps with no other"
            if len(group) == 1
            else f"states {', '.join(map(str, group))} overlap only with each other"
            for group in groups[1:6]
        ]
        rest = f"; and so on, in {len(groups)} groups" if len(groups) > 6 else ""
        return Status.POOR_OVERLAP, f"Poor overlap: {'; '.join(names)}{rest}. Add states between."
    return Status.SUCCESS, ""


def _announced(result: Reweighting) -> Reweighting:
    # Callers often read the array of log normalizers and nothing else.
    if not result.reliable:
        warnings.warn(f"MBAR is unreliable. {result.message}", RuntimeWarning, stacklevel=3)
    return result


def _finite(name: str, values: ArrayLike) -> Floats:
    numbers = np.array(values, dtype=np.float64)
    if numbers.ndim != 1 or not len(numbers):
        raise ValueError(f"{name} must be a list of numbers, got shape {numbers.shape}")
    if not np.isfinite(numbers).all():
        index = int(np.argmin(np.isfinite(numbers)))
        raise ValueError(f"{name}[{index}] is {numbers[index]}; it must be finite")
    return numbers


def _check_counts(counts: ArrayLike, states: States) -> Ints:
    total, samples = states.shape
    numbers = _finite("counts", counts)
    if len(numbers) != total:
        raise ValueError(
            f"counts has {len(numbers):,} entries for {total:,} states; "
            "log_density has a row for each state and a column for each sample"
        )
    as_count("the number of states", total, at_most=MOST_STATES)
    if (numbers < 0).any() or (numbers % 1).any():
        raise ValueError(f"counts must be whole numbers from 0 up, got {numbers}")
    if numbers.sum() != samples:
        raise ValueError(
            f"counts add up to {numbers.sum():,.0f}, but there are {samples:,} samples"
        )
    return numbers.astype(np.int64)


def _check_chains(
    chains: ArrayLike | None, origins: ArrayLike | None, counts: Ints
) -> tuple[Ints | None, Ints | None]:
    if chains is None:
        return None, None
    labels = np.asarray(chains)
    sources = np.repeat(np.arange(len(counts)), counts) if origins is None else np.asarray(origins)
    for name, array in (("chains", labels), ("origins", sources)):
        if array.shape != (counts.sum(),) or array.dtype.kind not in "iu":
            raise ValueError(
                f"{name} must have one integer for each of the {counts.sum():,} samples, "
                f"got {array.dtype} of shape {array.shape}"
            )
    sources = sources.astype(np.int64)
    if sources.min() < 0 or not np.array_equal(np.bincount(sources, minlength=len(counts)), counts):
        raise ValueError("origins must name each state as often as counts says")
    return labels.astype(np.int64), sources
