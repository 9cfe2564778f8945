"""A ``numpy.random.Generator`` whose draws are functions of normal scores from a given source."""

# NumPy's stubs overload each method many times over; one untyped body serves them all.
# mypy: disable-error-code="override"

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from scipy import special

from rareevent.arrays import Floats
from rareevent.randomness import quantiles
from rareevent.randomness.quantiles import exponential, uniform

Shape = tuple[int, ...]

_PLAIN = frozenset({float, int, np.float64})
_SCALARS = _PLAIN | {bool, np.float32, np.int64, np.int32}
_FEW_COUNTS = 24  # up to this many are quicker to find one by one
_ONE_SCORE_RANGE = 2**32  # wider ranges of integers take a second score for their low bits
_SUM_TOLERANCE = math.sqrt(np.finfo(np.float64).eps)
_SHORT_LIST = 64
_NumPy = np.random.Generator


class Source(Protocol):
    """Supplies scores. Where they are independent standard normals, draws have NumPy's laws."""

    def score(self) -> float:
        """The next score, as a built-in float."""

    def scores(self, shape: Shape) -> Floats:
        """The next scores, in an array that the caller will not change."""


def _law(
    valid: Callable[..., Any], quantile: Callable[..., Any], **defaults: float | None
) -> Callable[..., Any]:
    """A method that returns ``quantile(score, *parameters)``; ``defaults`` name the parameters."""
    arity, names, usual = len(defaults), tuple(defaults), tuple(defaults.values())

    class Method:
        def __set_name__(self, owner: type, name: str) -> None:
            # NumPy's own method then raises NumPy's own error.
            refuse = getattr(_NumPy, name.lstrip("_"))

            def draw(self: "ScoreGenerator", *given: Any, **named: Any) -> Any:
                size = named.pop("size", None) if named else None
                if len(given) == arity + 1 and size is None:
                    given, size = given[:-1], given[-1]
                elif len(given) < arity:
                    given += tuple(map(named.pop, names[len(given) :], usual[len(given) :]))
                if named or len(given) > arity:
                    return refuse(self, *given, size=size, **named)
                if _SCALARS.issuperset(map(type, given)):
                    if not valid(*given):
                        return refuse(self, *given, size)
                    if size is not None:
                        scores = self._scores(size)
                        if name in ("poisson", "binomial") and scores.size <= _FEW_COUNTS:
                            counts = [quantile(each, *given) for each in scores.ravel().tolist()]
                            return np.array(counts, np.int64).reshape(scores.shape)
                        return quantile(scores, *given)
                    value = quantile(self._score(), *given)
                    return value if type(value) in (float, int) else value.item()
                arrays = [np.asarray(each) for each in given]
                if any(each is None for each in given) or not np.all(valid(*arrays)):
                    return refuse(self, *given, size)
                values = quantile(self._scores(size, *arrays), *arrays)
                return np.asarray(values).item() if size is None and not np.ndim(values) else values

            draw.__name__, draw.__doc__ = name, refuse.__doc__
            setattr(owner, name, draw)

    return Method()  # type: ignore[return-value]


def _positive(*parameters: Any) -> Any:
    return parameters[0] > 0 if len(parameters) == 1 else (parameters[0] > 0) & (parameters[1] > 0)


def _not_negative(*parameters: Any) -> Any:
    """Of the last, which is a scale or a shape."""
    return parameters[-1] >= 0


def _exp(power: Any) -> Any:
    return math.exp(power) if type(power) is float and power < 700 else np.exp(power)


def _laplace(score: Any, loc: Any, scale: Any) -> Any:
    return loc + scale * np.copysign(exponential(abs(score)) - math.log(2), score)


def _triangular(score: Any, left: Any, mode: Any, right: Any) -> Any:
    below, width = uniform(score), right - left
    return np.where(
        below * width <= mode - left,
        left + np.sqrt(below * width * (mode - left)),
        right - np.sqrt(uniform(-score) * width * (right - mode)),
    )


def _f(score: Any, above: Any, below: Any) -> Any:
    share, rest = (
        quantiles.beta(score, above / 2, below / 2),
        quantiles.beta(-score, below / 2, above / 2),
    )
    return np.divide(share * below, rest * above)


class ScoreGenerator(np.random.Generator):
    """NumPy's methods and laws, with each draw an inverse CDF of one score from ``source``.

    A draw rises with its score. A permutation takes a score for each item and sorts by them.
    ``choice`` with ``p`` ranks the options from likely to rare, which puts the rare in a tail.

    The few that are not redefined here (``vonmises``, ``logseries`` and
    ``multivariate_hypergeometric``) draw from ``bit_generator``. Its state shows whether any did.
    """

    def __init__(self, source: Source, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self.source, self._score = source, source.score

    def __deepcopy__(self, _: Any) -> Self:
        return self  # a copy of a model that holds it must not repeat the original's draws

    def spawn(self, n_children: int) -> list[Self]:
        return [self] * n_children  # its draws are independent, whoever makes them

    def _scores(self, size: Any, *parameters: Any) -> Floats:
        if type(size) in (int, np.int64) and size >= 0 and not parameters:
            return self.source.scores((int(size),))
        shapes = [each.shape for each in parameters if each.ndim]
        if size is None:
            return self.source.scores(np.broadcast_shapes(*shapes))
        shape = tuple(map(operator.index, size)) if np.iterable(size) else (operator.index(size),)
        if shapes and np.broadcast_shapes(shape, *shapes) != shape:
            raise ValueError(f"size {shape} does not fit parameters of shapes {shapes}")
        if min(shape, default=0) < 0:
            raise ValueError("negative dimensions are not allowed")
        return self.source.scores(shape)

    def _standard(self, quantile: Callable[..., Any], size: Any, dtype: Any, out: Any) -> Any:
        if size is None and out is None:
            return (
                float(dtype(quantile(self._score())))
                if callable(dtype)
                else quantile(self._score())
            )
        values = quantile(self._scores(out.shape if size is None else size))
        if out is None:
            return np.asarray(values, dtype)
        out[...] = values
        return out

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if dtype is np.float64 and size is None and out is None:
            return uniform(self._score())
        if dtype is np.float64 and out is None:
            return quantiles.uniform(self._scores(size))
        top = 1 - np.finfo(dtype).epsneg  # rounding to fewer digits must not give 1
        return self._standard(lambda score: np.minimum(uniform(score), top), size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if size is None and out is None:
            return self._score()
        return self._standard(np.array, size, dtype, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "zig", out: Any = None
    ) -> Any:
        return self._standard(exponential, size, dtype, out)

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None
    ) -> Any:
        values = self.gamma(shape, 1.0, size if out is None else out.shape)
        if out is None:
            return values.astype(dtype, copy=False) if np.ndim(values) else values
        out[...] = values
        return out

    # The commonest draws skip the general way of binding arguments.
    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(loc) in _PLAIN and type(scale) in _PLAIN and scale >= 0:
            return float(loc + scale * self._score())
        return self._normal(loc, scale, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(mean) in _PLAIN and type(sigma) in _PLAIN and sigma >= 0:
            return float(_exp(mean + sigma * self._score()))
        return self._lognormal(mean, sigma, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        is_plain = size is None and type(low) in _PLAIN and type(high) in _PLAIN
        if is_plain and 0 <= high - low < math.inf:
            return float(low + (high - low) * uniform(self._score()))
        return self._uniform(low, high, size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(scale) in _PLAIN and scale >= 0:
            return float(scale * exponential(self._score()))
        return self._exponential(scale, size)

    _normal = _law(_not_negative, lambda z, loc, scale: loc + scale * z, loc=0.0, scale=1.0)
    _lognormal = _law(_not_negative, lambda z, m, s: _exp(m + s * z), mean=0.0, sigma=1.0)
    _uniform = _law(
        lambda low, high: (low <= high) & (high - low < math.inf),
        lambda z, low, high: low + (high - low) * quantiles.uniform(z),
        low=0.0,
        high=1.0,
    )
    _exponential = _law(_not_negative, lambda z, scale: scale * quantiles.exponential(z), scale=1.0)
    gamma = _law(
        lambda shape, scale: (shape >= 0) & (scale >= 0),
        lambda z, shape, scale: scale * quantiles.gamma(z, shape),
        shape=None,
        scale=1.0,
    )
    beta = _law(_positive, quantiles.beta, a=None, b=None)
    chisquare = _law(_positive, lambda z, df: 2 * quantiles.gamma(z, df / 2), df=None)
    f = _law(_positive, _f, dfnum=None, dfden=None)
    standard_t = _law(_positive, quantiles.student, df=None)
    standard_cauchy = _law(lambda: True, lambda z: quantiles.student(z, 1.0))
    pareto = _law(_positive, lambda z, a: np.expm1(quantiles.exponential(z) / a), a=None)
    weibull = _law(_positive, lambda z, a: quantiles.exponential(z) ** (1 / a), a=None)
    power = _law(_positive, lambda z, a: quantiles.uniform(z) ** (1 / a), a=None)
    rayleigh = _law(
        _not_negative, lambda z, s: s * (2 * quantiles.exponential(z)) ** 0.5, scale=1.0
    )
    laplace = _law(_not_negative, _laplace, loc=0.0, scale=1.0)
    gumbel = _law(
        _not_negative,
        lambda z, loc, scale: loc - scale * np.log(quantiles.exponential(-z)),
        loc=0.0,
        scale=1.0,
    )
    logistic = _law(
        _not_negative,
        lambda z, loc, scale: loc + scale * (quantiles.exponential(z) - quantiles.exponential(-z)),
        loc=0.0,
        scale=1.0,
    )
    triangular = _law(
        lambda left, mode, right: (left <= mode) & (mode <= right) & (left < right),
        _triangular,
        left=None,
        mode=None,
        right=None,
    )
    poisson = _law(lambda lam: (lam >= 0) & (lam < 1e18), quantiles.poisson, lam=1.0)
    binomial = _law(
        lambda n, p: (n >= 0) & (p >= 0) & (p <= 1),
        lambda z, n, p: quantiles.binomial(z, n // 1, p),
        n=None,
        p=None,
    )
    negative_binomial = _law(
        lambda n, p: (n > 0) & (p > 0) & (p <= 1), quantiles.negative_binomial, n=None, p=None
    )
    geometric = _law(lambda p: (p > 0) & (p <= 1), quantiles.geometric, p=None)
    hypergeometric = _law(
        lambda good, bad, drawn: (good >= 0) & (bad >= 0) & (drawn >= 0) & (drawn <= good + bad),
        quantiles.hypergeometric,
        ngood=None,
        nbad=None,
        nsample=None,
    )
    zipf = _law(lambda a: a > 1, quantiles.zipf, a=None)

    def wald(self, mean: Any, scale: Any, size: Any = None) -> Any:
        """From two scores (Michael, Schucany and Haas, 1976)."""
        mean, scale = np.broadcast_arrays(mean, scale)
        if not np.all((mean > 0) & (scale > 0)):
            return super().wald(mean, scale, size)
        half = self._scores(size, mean) ** 2 * mean / (2 * scale)
        ratio = 1 + half + np.sqrt(half * (half + 2))
        is_small = quantiles.uniform(self._scores(size, mean)) * (1 + ratio) < ratio
        return (mean * np.where(is_small, 1 / ratio, ratio))[()]

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Any = None) -> Any:
        df, nonc = np.broadcast_arrays(df, nonc)
        return self.chisquare(df + 2 * self.poisson(nonc / 2, size), size)

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Any:
        dfnum, dfden, nonc = np.broadcast_arrays(dfnum, dfden, nonc)
        above = self.noncentral_chisquare(dfnum, nonc, size)
        return above * dfden / (self.chisquare(dfden, size) * dfnum)

    def dirichlet(self, alpha: Any, size: Any = None) -> Floats:
        """By breaking a stick, since gammas of small shapes underflow."""
        alpha = np.asarray(alpha, np.float64)
        if alpha.ndim != 1 or not (alpha > 0).all():
            return super().dirichlet(alpha, size)
        scores = self._scores((*np.atleast_1d(() if size is None else size), len(alpha) - 1))
        later = np.cumsum(alpha[:0:-1])[::-1]
        shares = np.ones((*scores.shape[:-1], len(alpha)))
        shares[..., :-1] = quantiles.beta(scores, alpha[:-1], later)
        shares[..., 1:] *= np.cumprod(quantiles.beta(-scores, later, alpha[:-1]), axis=-1)
        return shares

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        chances = np.array(pvals, np.float64, ndmin=1)
        last = 1 - chances[..., :-1].sum(axis=-1)
        if not (chances.size and (chances >= 0).all() and np.all(last > -1e-12)):
            return super().multinomial(n, pvals, size)
        chances[..., -1] = np.maximum(last, 0)
        later = np.cumsum(chances[..., ::-1], axis=-1)[..., ::-1]
        shares = np.moveaxis(chances / np.where(later > 0, later, 1), -1, 0)
        left = np.zeros(last.shape if size is None else size, np.int64) + n
        counts = []
        for share in shares[:-1]:
            counts.append(self.binomial(left[()], share[()], size))
            left = left - counts[-1]
        return np.stack([*counts, left], axis=-1)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        if high is None:
            low, high = 0, low
        kind = np.int64 if dtype is np.int64 else np.dtype(dtype).type
        if type(low) in _SCALARS and type(high) in _SCALARS:
            low, span = int(low), int(high) - int(low) + endpoint
            if kind is np.int64 and 0 < span <= _ONE_SCORE_RANGE and abs(low) < 2**62:
                if size is None:
                    return kind(low + int(span * quantiles.uniform(self._score())))
                return low + (span * quantiles.uniform(self._scores(size))).astype(kind)
        # Python's integers hold every range, and NumPy checks it against the type.
        lows, highs = (np.asarray(np.frompyfunc(int, 1, 1)(end), object) for end in (low, high))
        spans = np.asarray(highs - lows + endpoint, object)
        shares = quantiles.uniform(self._scores(size, spans))
        if shares.size:
            _CHECKER.integers(low, high, dtype=dtype, endpoint=endpoint)
        if np.all(spans <= _ONE_SCORE_RANGE) and kind is not np.uint64:
            offsets = (shares * spans.astype(np.float64)).astype(np.int64)
            values = lows.astype(np.int64) + offsets
        else:
            coarse, fine = (
                np.asarray(each * 2.0**40).astype(np.int64).astype(object)
                for each in (shares, quantiles.uniform(self._scores(size, spans)))
            )
            values = lows + ((coarse * 2**40 + fine) * spans >> 80)
        return np.asarray(values).astype(kind)[()]

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        options = None if type(a) is int else np.asarray(a)
        if options is not None and options.ndim == 0:
            a, options = operator.index(options.item()), None
        count = a if options is None else options.shape[axis]
        if count <= 0:
            return super().choice(a, size, replace, p, axis)
        if p is not None:
            chosen = self._weighted(count, _checked_chances(p, count), size, replace)
        elif replace or size is None:
            chosen = self.integers(count, size=size)
        else:
            chosen = self._distinct(count, math.prod(np.atleast_1d(size).tolist())).reshape(size)
        if options is None:
            return int(chosen) if size is None else chosen
        return options[chosen] if axis == 0 else options.take(chosen, axis)

    def _weighted(self, count: int, chances: Any, size: Any, replace: bool) -> Any:
        if size is None and count <= _SHORT_LIST:
            left = quantiles.uniform(-self._score())
            for index in sorted(range(count), key=chances.__getitem__):
                left -= chances[index]
                if left < 0:
                    break
            return index
        chances = np.asarray(chances)
        if replace or size is None:
            order = np.argsort(chances, kind="stable")
            edges = np.cumsum(chances[order])
            tails = quantiles.uniform(-self._scores(size)) * edges[-1]
            return order[np.searchsorted(edges[:-1], tails, side="right")]
        wanted = math.prod(np.atleast_1d(size).tolist())
        if wanted > np.count_nonzero(chances):
            raise ValueError("Fewer non-zero entries in p than size")
        # The order in which exponential clocks ring is that of draws without replacement.
        with np.errstate(divide="ignore"):
            times = -special.log_ndtr(self._scores(count)) / chances
        return np.argsort(times)[:wanted].reshape(size)

    def _distinct(self, count: int, wanted: int) -> Any:
        if wanted > count:
            raise ValueError("Cannot take a larger sample than population when replace is False")
        if count <= max(8 * wanted, _SHORT_LIST):
            return np.argsort(-self._scores(count))[:wanted]
        moved: dict[int, int] = {}  # Fisher and Yates' shuffle, without the whole list
        chosen = []
        for place, other in enumerate(self.integers(np.arange(wanted), count).tolist()):
            chosen.append(moved.get(other, other))
            moved[other] = moved.get(place, place)
        return np.array(chosen, np.int64)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        if isinstance(x, int | np.integer):
            return np.argsort(self._scores(max(x, 0)))
        items = np.asarray(x)
        if items.ndim == 0:
            return super().permutation(x, axis)
        return items.take(np.argsort(self._scores(items.shape[axis])), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, np.ndarray):
            x[...] = x.take(self.permutation(x.shape[axis]), axis)
        else:
            for place, item in enumerate([x[old] for old in self.permutation(len(x)).tolist()]):
                x[place] = item

    def permuted(self, x: Any, *, axis: int | None = None, out: Any = None) -> Any:
        items = np.asarray(x)
        order = np.argsort(self._scores(items.shape), axis)
        values = np.take_along_axis(items, order, axis).reshape(items.shape)
        if out is None:
            return values
        out[...] = values
        return out


_CHECKER = np.random.default_rng(0)  # raises NumPy's errors; its draws are never used


def _checked_chances(p: Any, count: int) -> Any:
    given = np.asarray(p)
    if given.shape != (count,):
        raise ValueError("a and p must have same size, and p must be 1-dimensional")
    chances = given.tolist() if count <= _SHORT_LIST else given.astype(np.float64)
    total, least = (
        (sum(chances), min(chances)) if count <= _SHORT_LIST else (chances.sum(), chances.min())
    )
    if least < 0:
        raise ValueError("Probabilities are not non-negative")
    if not abs(total - 1) <= _SUM_TOLERANCE:
        _CHECKER.choice(count, p=p)  # which allows more for single precision
    return chances
