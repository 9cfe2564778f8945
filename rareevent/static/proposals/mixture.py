"""Mixture proposals: their density ratios, and evenly spread draws from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
from scipy.stats import qmc

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.static.proposals.gaussian import LOW_DIMENSION, Gaussian

_BLOCK_FLOATS = 250_000  # keeps a block of terms in cache


class Tilt(Protocol):
    """A law that is not Gaussian, at any strength from near the inputs' own (0) to itself (1)."""

    @property
    def dimension(self) -> int: ...

    def log_ratios(self, points: Floats, strengths: Floats) -> Floats:
        """log(q / f): (points, strengths)."""

    def draw(self, uniforms: Floats, strength: float, rng: np.random.Generator) -> Floats:
        """A point for each row of evenly spread ``uniforms``, whose first column is the evenest."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A tilt at one strength. A mixture computes all the layers of one tilt together."""

    tilt: Tilt
    strength: float = 1.0

    @property
    def dimension(self) -> int:
        return self.tilt.dimension

    def weakened(self, strength: float) -> "Layer":
        return Layer(self.tilt, strength)

    def draw(self, uniforms: Floats, rng: np.random.Generator) -> Floats:
        return self.tilt.draw(uniforms, self.strength, rng)


Part = Gaussian | Layer


@dataclass(frozen=True)
class _Terms:
    """log(share q / f) = constant + u.linear + u^2.square - sum(gain (u.direction - offset)^2)"""

    constants: Floats
    columns: Floats  # (dimension, components + directions): the linear terms, then the directions
    scaled: Ints  # the components that have square terms
    squares: Floats
    owners: Ints  # the component of each direction
    offsets: Floats
    gains: Floats


class Mixture:
    """A mixture ``q``, measured against the standard normal density ``f``."""

    def __init__(self, components: Sequence[Part], shares: Floats | Sequence[float]) -> None:
        self.components = list(components)
        self.shares = np.asarray(shares) / np.sum(shares)
        self.dimension = self.components[0].dimension

    @classmethod
    def joining(cls, mixtures: Sequence["Mixture"], shares: Floats | Sequence[float]) -> "Mixture":
        return cls(
            [part for each in mixtures for part in each.components],
            np.concatenate([s * each.shares for each, s in zip(mixtures, shares, strict=True)]),
        )

    def __len__(self) -> int:
        return len(self.components)

    def log_weights(self, points: Floats) -> Floats:
        """log(f / q) at each point."""
        return self.assign(points, np.empty(0))[0]

    def assign(self, points: Floats, uniforms: Floats) -> tuple[Floats, Ints]:
        """log(f / q), and for each of ``uniforms`` a component that may have drawn that point."""
        terms = self._terms
        log_weights, labels = np.empty(len(points)), np.empty(len(uniforms), dtype=np.int64)
        size = max(_BLOCK_FLOATS // max(terms.columns.shape), 256)
        for start in range(0, len(points), size):
            rows = slice(start, start + size)
            products = points[rows] @ terms.columns
            if len(terms.scaled):
                products[:, terms.scaled] += np.square(points[rows]) @ terms.squares
            for tilt, indices, strengths, places in self._tilts:
                products[:, indices] = tilt.log_ratios(points[rows], strengths)[:, places]
            _sum_terms(
                products,
                (terms.constants, terms.offsets, terms.gains),
                terms.owners,
                uniforms[rows],
                log_weights[rows],
                labels[rows],
            )
        return log_weights, labels

    def draw(
        self, size: int, replicates: int, chunk_rows: int, rng: np.random.Generator
    ) -> Iterator[tuple[Floats, Ints]]:
        """Chunks of points with their replicate's number; each replicate has ``size`` points.

        A replicate gives each component its share of points by systematic sampling, and spreads
        them as a randomly shifted Hammersley set. Replicates are independent and unbiased.
        """
        edges = np.minimum(np.append(0, np.cumsum(self.shares)), 1) * size
        edges[-1] = size
        counts = np.diff(np.floor(edges[:, None] + rng.random(replicates)), axis=0)
        counts = counts.astype(np.int64).ravel()  # by component, then by replicate
        starts = np.append(0, np.cumsum(counts))
        width = min(self.dimension, LOW_DIMENSION)
        shifts = rng.random((len(counts), width))
        sobol = _sobol_points(width, max(int(counts.max()) - 1, 1023).bit_length())
        for first in range(0, starts[-1], chunk_rows):
            rows = np.arange(first, min(first + chunk_rows, starts[-1]))
            cells = np.searchsorted(starts, rows, side="right") - 1
            ranks = rows - starts[cells]
            uniforms = sobol[ranks]
            uniforms[:, 0] = ranks / counts[cells]
            uniforms += shifts[cells]
            uniforms -= np.floor(uniforms) - 1e-300  # never 0, whose normal score is infinite
            points = np.empty((len(rows), self.dimension))
            bounds = np.clip(starts[::replicates] - first, 0, len(rows))
            for index in np.flatnonzero(np.diff(bounds)):
                block = slice(bounds[index], bounds[index + 1])
                points[block] = self.components[index].draw(uniforms[block], rng)
            yield points, cells % replicates

    @cached_property
    def _tilts(self) -> list[tuple[Tilt, Ints, Floats, Ints]]:
        layers: dict[int, dict[int, Layer]] = {}
        for index, part in enumerate(self.components):
            if isinstance(part, Layer):
                layers.setdefault(id(part.tilt), {})[index] = part
        return [
            (
                own[min(own)].tilt,
                np.array([*own]),
                *np.unique([each.strength for each in own.values()], return_inverse=True),
            )
            for own in layers.values()
        ]

    @cached_property
    def _terms(self) -> _Terms:
        gaussians = {
            i: each for i, each in enumerate(self.components) if isinstance(each, Gaussian)
        }
        linear = np.zeros((len(self), self.dimension))
        for index, component in gaussians.items():
            linear[index] = component.mean
        with np.errstate(divide="ignore"):
            constants = np.log(self.shares) - np.sum(linear**2, axis=1) / 2
        scaled, squares, owners, directions, offsets, spreads = [], [], [], [], [], []
        for index, component in gaussians.items():
            mean, scales = component.mean, component.scales
            if scales is not None:
                linear[index] /= scales**2
                constants[index] -= mean @ (linear[index] - mean) / 2 + np.log(scales).sum()
                scaled.append(index)
                squares.append((1 - scales**-2) / 2)
            for column, spread in enumerate(component.spreads.tolist()):
                if spread != 1:
                    direction = component.basis[:, column] / (1 if scales is None else scales)
                    constants[index] -= math.log(spread)
                    owners.append(index)
                    directions.append(direction)
                    offsets.append(direction @ mean)
                    spreads.append(spread)
        return _Terms(
            constants=constants,
            columns=np.vstack([linear, *directions]).T,
            scaled=np.array(scaled, dtype=np.int64),
            squares=np.array(squares).T,
            owners=np.array(owners, dtype=np.int64),
            offsets=np.array(offsets, dtype=np.float64),
            gains=(np.array(spreads, dtype=np.float64) ** -2 - 1) / 2,
        )


@cached_njit()
def _sum_terms(
    products: Floats,
    coefficients: tuple[Floats, Floats, Floats],
    owners: Ints,
    uniforms: Floats,
    log_weights: Floats,
    labels: Ints,
) -> None:
    constants, offsets, gains = coefficients
    count = len(constants)
    for row in range(len(products)):
        terms = products[row]
        for column in range(len(owners)):
            terms[owners[column]] -= gains[column] * (terms[count + column] - offsets[column]) ** 2
        largest = -np.inf
        for index in range(count):
            terms[index] += constants[index]
            largest = max(largest, terms[index])
        total = 0.0
        for index in range(count):
            if terms[index] > largest - 25:
                total += math.exp(terms[index] - largest)
            terms[index] = total
        log_weights[row] = -largest - math.log(total)
        if len(labels):
            label = 0
            while label < count - 1 and terms[label] <= uniforms[row] * total:
                label += 1
            labels[row] = label


@lru_cache(maxsize=4)
def _sobol_points(width: int, bits: int) -> Floats:
    """Sobol points, with a spare first column."""
    return np.roll(qmc.Sobol(width, scramble=False).random_base2(bits), 1, axis=1)
