"""OpenTURNS' rare-event methods, each set up to use a budget of calls as well as it can."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import openturns as ot

from rareevent.static.marginals import Marginal
from validation.problems.static import Problem

ot.Log.Show(ot.Log.NONE)
ot.TBB.Disable()

_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "norm": lambda loc, scale: ot.Normal(loc, scale),
    "lognorm": lambda s, loc, scale: ot.LogNormal(math.log(scale), s, loc),
    "expon": lambda loc, scale: ot.Exponential(1 / scale, loc),
    "uniform": lambda loc, scale: ot.Uniform(loc, loc + scale),
}


class Peer:
    """One problem as an OpenTURNS event, with its calls counted."""

    def __init__(self, problem: Problem, budget: int) -> None:
        self.problem, self.budget, self.calls = problem, budget, 0
        families = [Marginal(law).family or ("", {}) for law in problem.inputs]
        marginals = [_CONVERSIONS[name](**parameters) for name, parameters in families]
        # The faster class, until its dense matrices take over.
        if problem.dim <= 200 and all(name == "norm" for name, _ in families):
            means, spreads = np.array([each.getParameter() for each in marginals]).T
            self.distribution = ot.Normal(means, spreads)
        else:
            self.distribution = ot.JointDistribution(marginals)
        function = ot.PythonFunction(problem.dim, 1, func_sample=self._score)
        output = ot.CompositeRandomVector(function, ot.RandomVector(self.distribution))
        self.event = ot.ThresholdEvent(output, ot.GreaterOrEqual(), problem.threshold)

    def _score(self, sample: Any) -> Any:
        values = np.asarray(sample)
        self.calls += len(values)
        if self.calls > 3 * self.budget:
            raise RuntimeError("far over budget")
        return self.problem.score(values)[:, None]

    def form_sampling(self) -> Any:
        try:
            form = self._form(ot.AbdoRackwitz())
        except (RuntimeError, TypeError):
            if self.problem.dim > 20:
                raise
            solver = ot.Cobyla()
            solver.setMaximumCallsNumber(2_000)
            form = self._form(solver)
        algorithm = ot.PostAnalyticalImportanceSampling(form)
        return self._run(algorithm, self.budget - self.calls)

    def _form(self, solver: Any) -> Any:
        solver.setStartingPoint(self.distribution.getMean())
        form = ot.FORM(solver, self.event)
        form.run()
        return form.getResult()

    def subset(self) -> Any:
        # It is told how many levels it will need, so that it can spend the whole budget.
        levels = math.ceil(-math.log10(self.problem.probability))
        return self._run(ot.SubsetSampling(self.event), self.budget // levels)

    def cross_entropy(self) -> Any:
        if self.problem.dim > 100:
            raise RuntimeError("too slow, and degenerate, in so many dimensions")
        algorithm = ot.StandardSpaceCrossEntropyImportanceSampling(self.event, 0.2)
        return self._run(algorithm, self.budget // self._adaptive_steps())

    def nais(self) -> Any:
        if self.problem.dim > 3:
            raise RuntimeError("too slow in more than a few dimensions")
        return self._run(ot.NAIS(self.event, 0.2), self.budget // self._adaptive_steps())

    def _adaptive_steps(self) -> int:
        return 2 + math.ceil(math.sqrt(-2 * math.log(self.problem.probability)))

    @staticmethod
    def _run(algorithm: Any, size: int) -> Any:
        blocks = -(-size // 10_000)
        algorithm.setBlockSize(max(size // blocks // 10, 1) * 10)
        algorithm.setMaximumOuterSampling(blocks)
        algorithm.setMaximumCoefficientOfVariation(0)
        algorithm.run()
        return algorithm.getResult()


METHODS = {
    "FORM + sampling": Peer.form_sampling,
    "subset": Peer.subset,
    "cross-entropy": Peer.cross_entropy,
    "NAIS": Peer.nais,
}


def run_peer(method: str, problem: Problem, budget: int, seed: int) -> tuple[float, int, bool]:
    """The estimate, the calls used, and whether the 95% interval holds the truth."""
    ot.RandomGenerator.SetSeed(seed)
    peer = Peer(problem, budget)
    result = METHODS[method](peer)
    value = result.getProbabilityEstimate()
    return value, peer.calls, abs(value - problem.probability) <= result.getConfidenceLength() / 2
