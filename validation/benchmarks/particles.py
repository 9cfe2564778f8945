"""The particle loop beside the ``particles`` package, on the linear-Gaussian filter.

The peer is installed with ``pip install --no-deps particles==0.4``. It runs twice: with its own
state-space model, and with our NumPy functions in a hand-written model, which is faster. Every run
resamples at every step, on one thread, and must find the known normalizer.
"""

import argparse
import dataclasses
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import particles as peer
from numba import njit
from particles import kalman, state_space_models

import rareevent
from rareevent.arrays import Floats
from rareevent.smc.resampling import Scheme
from validation.problems import particles as problems

Filter = Callable[[int, Scheme], float]

SCHEMES: tuple[Scheme, ...] = ("systematic", "multinomial")
STEPS = problems.OBSERVATIONS


class HandWritten(peer.FeynmanKac):  # type: ignore[misc]
    rng = np.random.default_rng(0)

    def M0(self, count: int) -> Floats:
        return problems.stationary(count, self.rng)

    def M(self, step: int, previous: Floats) -> Floats:
        return problems.autoregress(step, previous, self.rng)

    def logG(self, step: int, previous: Floats, states: Floats) -> Floats:
        return problems.log_likelihood(step, previous, states)


@njit(cache=True)
def autoregress_by_generator(step: int, previous: Floats, rng: np.random.Generator) -> Floats:
    states = np.empty(len(previous))
    for index in range(len(previous)):
        states[index] = problems.CORRELATION * previous[index] + rng.standard_normal()
    return states


def ours(model: rareevent.FeynmanKac, count: int, scheme: Scheme) -> float:
    run = rareevent.feynman_kac(model, particles=count, resampling=scheme, resample_below=1, rng=0)
    return run.log_value


def theirs(model: peer.FeynmanKac, count: int, scheme: Scheme) -> float:
    run = peer.SMC(fk=model, N=count, resampling=scheme, ESSrmin=1, collect="off")
    run.run()
    return run.logLt


def filters() -> dict[str, Filter]:
    stock = kalman.LinearGauss(rho=problems.CORRELATION, sigmaX=1.0, sigmaY=problems.NOISE)
    compiled = problems.COMPILED_LINEAR_GAUSSIAN
    return {
        "particles, own model": partial(
            theirs, state_space_models.Bootstrap(ssm=stock, data=np.sin(np.arange(STEPS)))
        ),
        "particles, hand-written": partial(theirs, HandWritten(STEPS)),
        "Compiled": partial(ours, compiled),
        "Compiled, Generator's normals": partial(
            ours, dataclasses.replace(compiled, transition=autoregress_by_generator)
        ),
        "NumPy": partial(ours, problems.LINEAR_GAUSSIAN),
    }


def nanoseconds(run: Filter, count: int, scheme: Scheme) -> float:
    """The best CPU time for one particle and step."""
    best = math.inf
    for _ in range(min(max(300_000 // count, 1), 20)):
        start = time.process_time()
        log_value = run(count, scheme)
        best = min(best, time.process_time() - start)
        if abs(log_value - problems.LINEAR_GAUSSIAN_LOG_NORMALIZER) > 80 / math.sqrt(count):
            raise SystemExit(f"{run} gave the wrong log normalizer, {log_value}")
    return 1e9 * best / (count * STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**3, 10**4, 10**5, 10**6])
    sizes, contenders = parser.parse_args().sizes, filters()
    print("Nanoseconds a particle-step (speed-up over the peer's own and hand-written models).\n")
    print("| Resampling | Particles | " + " | ".join(contenders) + " |")
    print("|---" * (2 + len(contenders)) + "|")
    for scheme in SCHEMES:
        for run in contenders.values():
            run(100, scheme)  # compiles
        for count in sizes:
            stock, tuned, *own = (nanoseconds(run, count, scheme) for run in contenders.values())
            cells = [f"{each:.1f} ({stock / each:.1f}x, {tuned / each:.1f}x)" for each in own]
            print(f"| {scheme} | {count:,} | {stock:.0f} | {tuned:.0f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
