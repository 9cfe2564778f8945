"""The active learning of pystra and of OpenTURNS, each made to spend a whole budget.

Their final surrogates are integrated by ``probability``, so that only the surrogate's own error
counts against them. Needs Python 3.12 and ``pip install "pystra[al]" openturns``.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import openturns as ot
import pystra
from openturns import experimental
from pystra import active_learning
from scipy import stats

import rareevent
from rareevent.arrays import Floats
from rareevent.static.inputs.joint import Inputs
from validation.problems.static import Problem

Margins = Callable[[Floats], Floats]


def _in_normal_space(problem: Problem) -> Margins:
    inputs = Inputs(problem.inputs)
    return lambda points: problem.score(inputs.values(points)) - problem.threshold


def _integrated(margins: Margins, dimension: int) -> float:
    inputs = [stats.norm()] * dimension
    return rareevent.probability(margins, inputs, 0, budget=40_000, rng=0, progress=False).value


def _design_size(problem: Problem, budget: int) -> int:
    return min(max(30, 3 * problem.dim), 6 * budget // 10)


class _NeverStop(active_learning.StoppingCriterion):  # type: ignore[misc]
    def should_stop(self, history: Any) -> bool:
        return False


def run_pystra(problem: Problem, budget: int, seed: int) -> float:
    """PC-Kriging with subset simulation."""
    margins, model = _in_normal_space(problem), pystra.StochasticModel()
    for index in range(problem.dim):
        model.add_variable(pystra.Normal(f"u{index}", 0, 1))
    degrees = (1, 2, 3) if problem.dim <= 8 else (1, 2)
    surrogate = active_learning.PCKrigingSurrogate(degree=degrees, q_norm=0.75, seed=seed)
    size = _design_size(problem, budget)
    analysis = active_learning.ActiveLearning(
        model,
        pystra.LimitState(lambda **named: -margins(np.column_stack(list(named.values())))),
        surrogate=surrogate,
        estimator=active_learning.SubsetSimulationEstimator(n_samples=1_000, n_replications=2),
        stopping_criterion=_NeverStop(),
        n_initial=size,
        max_iterations=budget - size,
        rng=seed,
    )
    with warnings.catch_warnings(action="ignore"):
        analysis.run()
    return _integrated(lambda points: -surrogate.predict(points)[0], problem.dim)


def run_openturns(problem: Problem, budget: int, seed: int) -> float:
    """A Gaussian process with a linear trend, the U function and subset sampling."""
    ot.RandomGenerator.SetSeed(seed)
    margins, dimension, size = _in_normal_space(problem), problem.dim, _design_size(problem, budget)
    function = ot.PythonFunction(dimension, 1, func_sample=lambda u: margins(np.array(u))[:, None])
    output = ot.CompositeRandomVector(function, ot.RandomVector(ot.Normal(dimension)))
    sampling = ot.SubsetSampling(ot.ThresholdEvent(output, ot.GreaterOrEqual(), 0.0))
    sampling.setBlockSize(1_000)
    sampling.setMaximumOuterSampling(1)
    # Twice as wide as the inputs' own law, which serves it better on rare events.
    design = ot.LHSExperiment(ot.Normal([0] * dimension, [2] * dimension), size).generate()
    kernel = ot.MaternModel([5.0] * dimension, 2.5)
    basis = ot.LinearBasisFactory(dimension).build()
    fitter = ot.GaussianProcessFitter(design, function(design), kernel, basis)
    algorithm = experimental.ActiveLearningReliabilityAlgorithm(
        fitter, sampling, experimental.ActiveLearningUFunction(0.0, 1e9)
    )
    algorithm.setMaximumIterations(budget - size)
    try:
        algorithm.run()
    except TypeError:  # a run that fails is not held against it
        return np.nan
    fitted = algorithm.getResult().getGprResult().getMetaModel()
    return _integrated(lambda points: np.array(fitted(points))[:, 0], dimension)


PEERS = {"pystra": run_pystra, "OpenTURNS": run_openturns}
