"""The CPU time of one run of a simulator under the library's generator, beside NumPy's own."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rareevent.runtime.run import Run, RunOptions
from rareevent.simulation.program import Program, Simulate, score_of
from rareevent.simulation.runner import Runner
from rareevent.simulation.survey import survey
from validation.problems.simulators import simulators

ARRAYS: dict[str, Simulate] = {
    "10,000 normals": lambda rng: rng.normal(size=10_000).sum(),
    "10,000 gammas": lambda rng: rng.gamma(2.5, size=10_000).sum(),
    "10,000 betas": lambda rng: rng.beta(2, 5, size=10_000).sum(),
    "10,000 Poissons": lambda rng: rng.poisson(4, size=10_000).sum(),
}


def least_seconds(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(3):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def compare(simulate: Simulate, threshold: float, runs: int) -> tuple[float, float]:
    """Seconds a run under NumPy, and under the library with its bookkeeping."""
    rng = np.random.default_rng(0)
    with Run("timing", {}, RunOptions(0, progress=False)) as run:
        runner = Runner(Program(simulate, 1.0, threshold, "raise", 1_000_000), run)
        layout = survey(runner, runs, rng)
        points = rng.standard_normal((runs, layout.dimension))
        ours = least_seconds(partial(runner.at_points, layout, points, np.zeros(runs, bool)))
    plain = least_seconds(
        lambda: [score_of(simulate(rng), 1.0, float, math.inf) for _ in range(runs)]
    )
    return plain / runs, ours / runs


def main() -> None:
    cases = [(each.name, each.simulate, each.threshold, 2_000) for each in simulators()]
    print("| Simulator | NumPy, microseconds | Ours | Ratio |\n|---|---|---|---|")
    for name, *case in cases + [(name, each, math.inf, 40) for name, each in ARRAYS.items()]:
        plain, ours = compare(*case)  # type: ignore[arg-type]
        print(
            f"| {name} | {1e6 * plain:,.0f} | {1e6 * ours:,.0f} | {ours / plain:.1f} |", flush=True
        )


if __name__ == "__main__":
    main()
