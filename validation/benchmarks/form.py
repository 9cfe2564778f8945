"""``form`` and ``sorm`` beside those of OpenTURNS, both with finite differences."""

import numpy as np
import openturns as ot

import rareevent
from rareevent.arrays import Floats
from validation.benchmarks.static_peers import Peer
from validation.problems.static import PROBLEMS, Problem

_SMOOTH = "rp8 rp22 rp38 rp53 rp107 r_minus_s axial_beam oscillator oscillator_rare"


def by_openturns(problem: Problem, second_order: bool) -> tuple[Floats, float, int]:
    """The design point, the probability and the calls, at its default settings."""
    peer, solver = Peer(problem, 10**6), ot.AbdoRackwitz()
    solver.setStartingPoint(peer.distribution.getMean())
    algorithm = (ot.SORM if second_order else ot.FORM)(solver, peer.event)
    algorithm.run()
    result = algorithm.getResult()
    value = result.getEventProbabilityBreitung() if second_order else result.getEventProbability()
    return np.array(result.getStandardSpaceDesignPoint()), value, peer.calls


def main() -> None:
    print("| Problem | Method | Calls | Its calls | Points differ by | Probabilities by |")
    print("|---" * 6 + "|")
    for problem in (each for each in PROBLEMS if each.name in _SMOOTH.split()):
        for method in (rareevent.form, rareevent.sorm):
            ours = method(problem.score, problem.inputs, problem.threshold)
            try:
                point, value, calls = by_openturns(problem, method is rareevent.sorm)
            except (RuntimeError, TypeError):
                print(f"| {problem.name} | {ours.method} | {ours.calls} | fails | | |")
                continue
            print(
                f"| {problem.name} | {ours.method} | {ours.calls} | {calls} "
                f"| {np.abs(ours.normal_point - point).max():.1e} "
                f"| {abs(ours.probability / value - 1):.1e} |"
            )


if __name__ == "__main__":
    main()
