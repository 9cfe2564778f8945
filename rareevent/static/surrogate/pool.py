"""Many cheap weighted points, in and around the surrogate's event."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from rareevent.arrays import Floats, Ints
from rareevent.static.normal_space.normal_problem import FunctionProblem
from rareevent.static.solver import solve
from rareevent.static.surrogate.clusters import Gaussian, Mixture, fit_clusters
from rareevent.static.surrogate.model import Prediction, Surrogate

REPLICATES = 16
_ROUND_SIZE, _STARTS, _MOST_SEEDS = 2_000, 10, 100
_GRADIENT_STEP = 0.02
_CORE_CALLS = 80_000
_ELITE = 0.1
_FEWEST_HITS = 0.03
AMPLE_SHARE = 0.05  # the effective share of a pool at which its proposal needs no more rounds


@dataclass(frozen=True)
class Pool:
    """Weighted points. Over any set, the weights add up to its probability."""

    points: Floats
    weights: Floats
    replicates: Ints
    prediction: Prediction

    @cached_property
    def probability(self) -> float:
        return float(self.weights[self.prediction.clearance >= 0].sum())

    @cached_property
    def nearness(self) -> Floats:
        """1 in the event. Outside, its probability over that of all points with more clearance."""
        clearance = self.prediction.clearance
        order = np.argsort(-clearance, kind="stable")
        totals = np.cumsum(self.weights[order]) + 1e-300
        # Where the surrogate sees little or nothing of the event, its likeliest points stand in.
        hits = int((clearance >= 0).sum())
        inner = hits if hits >= _FEWEST_HITS * len(order) else int(_ELITE * len(order))
        nearness = np.empty(len(order))
        nearness[order] = np.minimum(totals[inner - 1], totals) / totals
        return nearness

    @property
    def target(self) -> Floats:
        """Weights for the law that the proposal should follow: the event and its fringe."""
        return self.weights * self.nearness**3

    @property
    def effective_share(self) -> float:
        """Kish's effective size for the target, over the number of points."""
        target = self.target / (self.target.max() or 1.0)
        return float(target.sum() ** 2 / (target @ target + 1e-300)) / len(target)

    def doubt(self, spread: float, reach: float = 1.0) -> Floats:
        """The chance of a wrong label, were errors ``spread`` standard deviations in size.

        The rare event cannot fill the bulk of the space, however little is known there: it is
        taken to end at about ``reach`` times the probability that the surrogate gives it.
        """
        chances = special.ndtr(-np.abs(self.prediction.clearance) / spread)
        return np.minimum(chances, (reach * self.nearness) ** 3 / 2)


def track_event(
    surrogate: Surrogate, fitted: Mixture, hits: Floats, effort: int, rng: np.random.Generator
) -> tuple[Mixture, Pool]:
    """Move ``fitted`` to the event by rounds of importance sampling, and add any mode it lacks."""
    dimension = hits.shape[1]
    size, count = effort * max(_ROUND_SIZE, 60 * dimension), effort**2 * _STARTS
    wide = 2.5 * rng.standard_normal((8 * count, dimension))
    starts = wide[np.argsort(-surrogate.predict(wide).clearance)[:count]]
    starts = np.vstack([starts, rng.permutation(hits)[:count]])
    seeds = _at_distinct(nearest_boundary_points(surrogate, starts))
    for _ in range(3 if fitted else 6):
        mixture = with_defences(fitted + seeds, dimension)
        counts = rng.multinomial(size, _shares(mixture))
        blocks = [rng.standard_normal((count, dimension)) for count in counts]
        pool = _weigh(surrogate, mixture, blocks, np.zeros(size, dtype=np.int64))
        fitted = fit_clusters(pool.points, pool.target)
        if pool.probability and pool.effective_share > AMPLE_SHARE:
            break
    return fitted, pool


def nearest_boundary_points(surrogate: Surrogate, starts: Floats, steps: int = 5) -> Floats:
    """Where the iteration of Hasofer and Lind leads from each start, or else NaN."""
    count, dimension = starts.shape
    points, best = starts, np.full_like(starts, np.nan)
    offsets = _GRADIENT_STEP * np.eye(dimension + 1, dimension, -1)
    for step in range(steps):
        prediction = surrogate.predict((points[:, None] + offsets).reshape(-1, dimension))
        margins = (prediction.clearance * prediction.spreads).reshape(count, -1)
        gradients = (margins[:, 1:] - margins[:, :1]) / _GRADIENT_STEP
        slopes = np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-300
        normals, gaps = gradients / slopes, (margins[:, :1] / slopes).clip(-8, 10)
        best = np.where(np.abs(gaps) < 0.5, points - gaps * normals, best)
        goals = ((points * normals).sum(axis=1, keepdims=True) - gaps) * normals
        # Full steps would jump from side to side of a sharp ridge.
        along = goals - (points - gaps * normals)
        points = points - gaps * normals + along * (1.0 if step < 2 else 0.5)
    return best


def _at_distinct(points: Floats) -> Mixture:
    """Unit Gaussians at the points that differ, each by the probability of its half-space."""
    points = points[~np.isnan(points[:, 0])]
    points = points[np.argsort((points**2).sum(axis=1))]
    kept: list[Floats] = []
    while len(points) and len(kept) < _MOST_SEEDS:
        kept.append(points[0])
        points = points[np.linalg.norm(points - points[0], axis=1) > 1]
    if not kept:
        return []
    shares = special.softmax(0.7 * special.log_ndtr(-np.linalg.norm(kept, axis=1)))
    return [
        (Gaussian(x), 0.4 * share) for x, share in zip(kept, shares, strict=True) if share > 1e-3
    ]


def even_pool(surrogate: Surrogate, fitted: Mixture, size: int, rng: np.random.Generator) -> Pool:
    """Replicates of randomly shifted Sobol' points, which also cover the way to the event."""
    dimension = len(fitted[0][0].mean)
    on_the_way = [
        (Gaussian(step * part.mean), 0.06 * share) for part, share in fitted for step in (0.35, 0.7)
    ]
    mixture = with_defences(fitted, dimension) + on_the_way
    counts = np.ceil(size / REPLICATES * _shares(mixture)).astype(np.int64)
    sobol = qmc.Sobol(dimension, rng=rng).random_base2(int(counts.max()).bit_length())
    blocks = []
    for count in counts:
        uniforms = (sobol[:count] + rng.random((REPLICATES, 1, dimension))) % 1
        blocks.append(special.ndtri(uniforms.clip(1e-16)).reshape(-1, dimension))
    replicates = np.concatenate([np.arange(REPLICATES).repeat(count) for count in counts])
    return _weigh(surrogate, mixture, blocks, replicates)


def with_sampled_core(
    surrogate: Surrogate, pool: Pool, step_edges: dict[int, Floats], rng: np.random.Generator
) -> Pool:
    """The event and its nearest fringe drawn again by the default, where clusters fit badly."""
    dimension, clearance = pool.points.shape[1], pool.prediction.clearance
    level = min(float(clearance[pool.nearness >= 0.5].min()), 0.0)
    problem = FunctionProblem(
        lambda points: surrogate.predict(points).clearance, dimension, level, _CORE_CALLS
    )
    problem.step_edges = step_edges
    final = solve(problem, rng).final
    sample, rows, outside = final.sample, final.kept_rows, clearance < level
    if not len(rows) or sample.replicate_count % REPLICATES:
        return pool
    weights = np.exp(sample.log_weights) / sample.replicate_count
    kept = weights[rows] * weights[sample.scores >= level].sum() / weights[rows].sum()
    points = np.vstack([final.kept_points, pool.points[outside]])
    replicates = np.append(sample.replicates[rows] % REPLICATES, pool.replicates[outside])
    return Pool(
        points, np.append(kept, pool.weights[outside]), replicates, surrogate.predict(points)
    )


def with_defences(fitted: Mixture, dimension: int) -> Mixture:
    """``fitted``, beside the inputs' own law and wider ones."""
    wide = [(Gaussian(np.zeros(dimension), scale), 0.05) for scale in (1.0, 1.7, 3.0)]
    return fitted + wide


def _shares(mixture: Mixture) -> Floats:
    shares = np.array([share for _, share in mixture])
    return shares / shares.sum()


def _log_weights(mixture: Mixture, shares: Floats, points: Floats) -> Floats:
    own = Gaussian(np.zeros(points.shape[1])).log_density(points)
    logs = np.array([part.log_density(points) for part, _ in mixture])
    largest = logs.max(axis=0)
    return own - largest - np.log(shares @ np.exp((logs - largest).clip(-300)))


def _weigh(surrogate: Surrogate, mixture: Mixture, normals: list[Floats], replicates: Ints) -> Pool:
    pairs = zip(mixture, normals, strict=True)
    points = np.vstack([part.place(block) for (part, _), block in pairs])
    counts = np.array([len(block) for block in normals], dtype=np.float64)
    weights = np.exp(_log_weights(mixture, counts, points))
    return Pool(points, weights, replicates, surrogate.predict(points))
