"""A ``random.Random`` that takes its randomness from a NumPy generator."""

import random
from collections.abc import MutableSequence, Sequence
from itertools import accumulate
from typing import Any, NoReturn, Self

import numpy as np

_WIDEST = 2**63  # of the ranges that NumPy draws an integer from


class _GeneratorView(random.Random):
    """Each draw is one call of the generator, where the standard library would reject and retry.

    The methods that are not redefined are built on these by the standard library.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def __deepcopy__(self, _: Any) -> Self:
        return self  # a copy of a model that holds it must not repeat the original's draws

    def seed(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError("this generator follows `rng` and has no state of its own to seed or save")

    getstate = setstate = seed

    def random(self) -> float:
        return self._rng.random()

    def getrandbits(self, k: int) -> int:
        if k < 0:
            raise ValueError("number of bits must be non-negative")
        bits = 0
        for done in range(0, k, 32):
            width = min(k - done, 32)
            bits = bits << width | int(self._rng.integers(1 << width))
        return bits

    def _randbelow(self, n: int) -> int:
        if n <= _WIDEST:
            return int(self._rng.integers(n))
        while (number := self.getrandbits(n.bit_length())) >= n:
            pass
        return number

    def normalvariate(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        return mu + sigma * self._rng.standard_normal()

    gauss = normalvariate

    def expovariate(self, lambd: float = 1.0) -> float:
        return self._rng.exponential(1.0) / lambd

    def gammavariate(self, alpha: float, beta: float) -> float:
        if alpha <= 0 or beta <= 0:
            raise ValueError("gammavariate: alpha and beta must be > 0.0")
        return self._rng.gamma(alpha, beta)

    def betavariate(self, alpha: float, beta: float) -> float:
        return self._rng.beta(alpha, beta)

    def binomialvariate(self, n: int = 1, p: float = 0.5) -> int:
        return self._rng.binomial(n, p)

    def shuffle(self, x: MutableSequence[Any]) -> None:
        self._rng.shuffle(x)

    def sample(self, population: Any, k: int, *, counts: Any = None) -> list[Any]:
        if counts is not None or not isinstance(population, Sequence) or not 0 < k < _WIDEST:
            return super().sample(population, k, counts=counts)
        return [population[i] for i in self._rng.choice(len(population), k, replace=False).tolist()]

    def choices(
        self, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1
    ) -> list[Any]:
        """With weights, by ``choice``, which puts the rare options in a tail of the draw."""
        if weights is None or cum_weights is not None or isinstance(weights, int):
            return super().choices(population, weights, cum_weights=cum_weights, k=k)
        weights = list(weights)
        if not 0 < (total := sum(weights)) < np.inf or min(weights) < 0:
            return super().choices(population, cum_weights=list(accumulate(weights)), k=k)
        chances = [float(weight / total) for weight in weights]
        return [population[self._rng.choice(len(population), p=chances)] for _ in range(k)]


def as_random(rng: np.random.Generator) -> random.Random:
    """A ``random.Random`` that draws from ``rng``, for models written on the standard library.

    Every method has the standard library's law. It cannot be seeded: ``rng`` holds the state.
    """
    if not isinstance(rng, np.random.Generator):
        raise TypeError(f"rng must be a numpy Generator, got {type(rng).__name__}")
    return _GeneratorView(rng)
