"""MBAR from a cold start, beside pymbar from a warm one and FastMBAR.

Run as ``python -m validation.benchmarks.mbar``. FastMBAR is not among the development
dependencies: ``pip install --no-deps FastMBAR``.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.multistate.estimators import mbar, mbar_tilted

TILTS = np.linspace(-4.5, 4.5, 19)


def ladder(samples: float) -> tuple[Floats, Ints]:
    """Draws from a standard normal law under each tilt."""
    counts = np.full(len(TILTS), round(samples / len(TILTS)))
    return np.random.default_rng(0).normal(np.repeat(TILTS, counts)), counts


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def solve_large(samples: float) -> tuple[float, float, float]:
    """Seconds to solve, seconds for an 80-bin histogram, and the peak MB after solving."""
    values, counts = ladder(samples)
    seconds, result = timed(lambda: mbar_tilted(values, TILTS, counts))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return seconds, timed(lambda: result.histogram(values, np.linspace(-8, 8, 81), 9))[0], peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=float, default=1e6)
    parser.add_argument("--large", type=float, default=6.68e6)
    options = parser.parse_args()
    # A child inherits its parent's peak memory, so this goes first.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        large = pool.apply(solve_large, (options.large,))

    import pymbar
    from FastMBAR import FastMBAR

    values, counts = ladder(options.samples)
    log_density = TILTS[:, None] * values
    energies = -log_density
    first, result = timed(lambda: mbar(log_density, counts))
    answer = result.log_normalizers
    solvers: dict[str, Callable[[], Floats]] = {
        "`mbar`": lambda: mbar(log_density, counts).log_normalizers,
        "`mbar_tilted`": lambda: mbar_tilted(values, TILTS, counts).log_normalizers,
        "pymbar, started at the answer": lambda: (
            -pymbar.MBAR(energies, counts, initial_f_k=-answer).f_k
        ),
        "FastMBAR": lambda: -FastMBAR(energies, counts, cuda=False).F,
    }
    rows = {name: timed(solver) for name, solver in solvers.items()}
    print(
        f"| 19 x {len(values):,} | Seconds | Times `mbar` | Largest difference |\n|---|---|---|---|"
    )
    for name, (seconds, logs) in rows.items():
        difference = np.abs(logs - logs[0] - answer).max()
        print(f"| {name} | {seconds:.2f} | {seconds / rows['`mbar`'][0]:.1f} | {difference:.0e} |")
    print(
        f"\nThe first call took {first:.2f} s. In a fresh process `mbar_tilted` solved 19 x "
        f"{options.large:,.0f} in {large[0]:.1f} s with a peak of {large[2]:.0f} MB, "
        f"and gave 80 bins with error bars in {large[1]:.1f} s more."
    )


if __name__ == "__main__":
    main()
