"""Claims about stopped kernels and their biases."""

import math

import numpy as np

import rareevent
from rareevent.arrays import Floats
from validation.notes.claim import LARGEST_Z, Claim, z_score
from validation.notes.importance import Variant

TOP, UP = 6, 0.45
START = np.array([0.05, 0.3, 0.3, 0.1, 0.1, 0.05, 0.1])


def walk_matrix(top: int, up: float) -> Floats:
    """A walk on 0 to ``top`` that is reflected at both ends."""
    matrix = up * np.eye(top + 1, k=1) + (1 - up) * np.eye(top + 1, k=-1)
    matrix[0, 1] = matrix[top, top - 1] = 1
    return matrix


def ruin_probabilities(top: int, up: float) -> Floats:
    """The chance of reaching ``top`` before 0, from each state."""
    odds = math.log((1 - up) / up)
    return np.expm1(odds * np.arange(top + 1)) / math.expm1(odds * top)


def stopped_normalizer(effort: float, simulate: Variant = rareevent.simulate_stopped) -> Claim:
    limits, paths = [0, 1, 2, 4, 8, 16, 32], int(100_000 * effort)
    edges = START.cumsum()
    exact, measured, scores = [], [], []
    for limit in limits:
        kernel = rareevent.stopped_kernel(walk_matrix(TOP, UP), [TOP], [0], max_steps=limit)
        statuses = np.column_stack([kernel.hit, kernel.returned, kernel.cemetery])
        logs = rareevent.finite_log_normalizers(START, [statuses], [np.ones(TOP + 1), [1, 0, 0]])
        run = simulate(
            lambda state, rng: state + (1 if rng.random() < UP else -1),
            lambda rng: int(edges.searchsorted(rng.random())),
            lambda state: state,
            TOP,
            returned=lambda state: state <= 0,
            max_steps=limit,
            samples=paths,
            rng=limit,
        )
        exact.append(math.exp(logs[-1]))
        measured.append(run.value)
        for count, share in ((run.hits, exact[-1]), (run.cemetery, START @ kernel.cemetery)):
            scores.append(abs(count / paths - share) / math.sqrt(share * (1 - share) / paths))
    return Claim(
        statement="The stopped kernel's normalizer is the chance of a hit within the step limit",
        finding=f"largest z {max(scores):.1f}, for limits from 0 to 32",
        holds=max(scores) < LARGEST_Z,
        x_label="step limit",
        y_label="chance of a hit",
        x=limits,
        exact={"normalizer": exact},
        measured={"simulated": measured},
    )


def truncation_bias(effort: float, exact: Variant = rareevent.stopped_kernel) -> Claim:
    matrix, limits = walk_matrix(TOP, UP), np.arange(0, 120, 4)
    truth = float(START @ ruin_probabilities(TOP, UP))
    low, high = np.array([exact(matrix, [TOP], [0], max_steps=m).bracket(START) for m in limits]).T
    limit_error = abs(exact(matrix, [TOP], [0]).bracket(START)[0] / truth - 1)
    encloses = (low <= truth).all() and (truth <= high).all() and (np.diff(low) >= 0).all()
    return Claim(
        statement="Truncation loses at most the cemetery's mass, and nothing in the limit",
        finding=f"at most {np.max((truth - low) / (high - low)):.2f} of it; {limit_error:.0e}",
        holds=bool(encloses and limit_error < 1e-13 and high[-1] - low[-1] < 1e-6),
        x_label="step limit",
        y_label="probability",
        x=limits,
        exact={"cemetery": high - low},
        measured={"bias": truth - low},
        log_y=True,
    )


def perturbation_bias(effort: float, bound: Variant = rareevent.perturbation_bound) -> Claim:
    """Random models, and one that leaks into a dead state at each step and nears the bound."""
    rng, sizes, steps = np.random.default_rng(0), np.geomspace(1e-3, 0.3, 10), 4

    def share(start: Floats, own: Floats, other: Floats, potentials: Floats) -> float:
        values = [
            math.exp(rareevent.finite_log_normalizers(start, list(model), list(potentials))[-1])
            for model in (own, other)
        ]
        return abs(values[0] - values[1]) / bound(list(own), list(other))

    def random_share(size: float) -> float:
        own, noise = rng.dirichlet(np.full(3, 0.3), (2, steps, 3))
        potentials = rng.random((steps + 1, 3)) ** 0.2
        return share(rng.dirichlet(np.ones(3)), own, (1 - size) * own + size * noise, potentials)

    random = [max(random_share(size) for _ in range(max(int(30 * effort), 1))) for size in sizes]
    alive, still = np.array([1.0, 0.0]), np.array([np.eye(2)] * steps)
    leaks = [np.array([[[1 - size, size], [0, 1]]] * steps) for size in sizes]
    leaking = [share(alive, still, leak, np.array([alive] * (steps + 1))) for leak in leaks]
    return Claim(
        statement="Perturbed kernels move a normalizer by at most the sum of their distances",
        finding=f"at most {max(random + leaking):.4f} of the bound",
        holds=0.99 < max(random + leaking) <= 1,
        x_label="size of the perturbation",
        y_label="change / bound",
        x=sizes,
        exact={"bound": np.ones(len(sizes))},
        measured={"worst random model": random, "leaking model": leaking},
        log_x=True,
    )


def grid_bias(effort: float, crossing: Variant = rareevent.brownian_grid_crossing) -> Claim:
    """Between grid times the path is a Brownian bridge, whose chance of crossing is known."""
    rng, level, counts = np.random.default_rng(0), 1.5, [1, 4, 16, 64]
    exact, measured, scores = [], [], []
    for steps in counts:
        moves = rng.standard_normal((int(100_000 * effort), steps)) / math.sqrt(steps)
        gaps = level - np.pad(moves.cumsum(axis=1), ((0, 0), (1, 0)))
        seen = (gaps <= 0).any(axis=1)
        stays = -np.expm1(-2 * steps * np.maximum(gaps[:, :-1] * gaps[:, 1:], 0))
        missed = ~seen * (1 - stays.prod(axis=1))
        known = crossing(level, steps)
        exact.append(known.bias)
        measured.append(missed.mean())
        scores += [z_score(missed, known.bias), z_score(seen, known.on_grid)]
    return Claim(
        statement="A grid's bias on Brownian motion is the chance of a crossing that it misses",
        finding=f"largest z {max(scores):.1f}; {exact[-1]:.4f} with 64 steps",
        holds=max(scores) < LARGEST_Z,
        x_label="grid steps",
        y_label="bias",
        x=counts,
        exact={"reflection less quadrature": exact},
        measured={"missed by the grid": measured},
        log_x=True,
        log_y=True,
    )


CLAIMS = (stopped_normalizer, truncation_bias, perturbation_bias, grid_bias)
