"""Dependence between inputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from rareevent.arguments import as_positive
from rareevent.arrays import Floats
from rareevent.static.inputs.quantile_maps import QuantileMap
from rareevent.static.labels import label_order, labelled_items, own_labels, read_table
from rareevent.static.marginals import Marginal

Marginals = Sequence[Any] | Mapping[str, Any]
Names = tuple[str, ...] | None


class GaussianCopula:
    """Marginals joined by a Gaussian copula, to use as ``inputs`` or as one item among them.

    ``marginals`` is a list, or a dict by name. Give exactly one kind of correlation, as a matrix
    or as one number for every pair: ``copula_correlation`` is that of the underlying normals,
    ``pearson`` that of the inputs themselves (the Nataf model), and ``spearman`` and ``kendall``
    are rank correlations, which need continuous marginals. A matrix with labels, such as a pandas
    frame, is matched to the marginals by name; where those are a list, it names them.
    """

    extra_dimensions = 0  # normal variables needed beyond one for each input

    def __init__(
        self,
        marginals: Marginals,
        *,
        copula_correlation: ArrayLike | None = None,
        pearson: ArrayLike | None = None,
        spearman: ArrayLike | None = None,
        kendall: ArrayLike | None = None,
    ) -> None:
        items = labelled_items(marginals)
        laws = marginals if items is None else [law for _, law in items]
        self.marginals = [Marginal(law, f"marginal {index}") for index, law in enumerate(laws)]
        kind, matrix, self.names = _given_correlation(
            len(self.marginals),
            None if items is None else tuple(name for name, _ in items),
            copula_correlation=copula_correlation,
            pearson=pearson,
            spearman=spearman,
            kendall=kendall,
        )
        self.copula_correlation = _to_copula_correlation(kind, matrix, self.marginals)
        self._factor = _square_root(self.copula_correlation)

    def normal_scores(self, points: Floats) -> Floats:
        """Dependent standard normal scores, from independent ones."""
        return points @ self._factor

    def points(self, values: Floats, scores: Floats) -> Floats:
        """Independent points that give these ``scores``; NaN where perfect correlation bars it."""
        points = scores @ np.linalg.pinv(self._factor, rcond=1e-7, hermitian=True)
        fits = np.isclose(points @ self._factor, scores, atol=1e-6).all(axis=1, keepdims=True)
        return np.where(fits, points, np.nan)

    def describe(self) -> dict[str, Any]:
        return {
            "marginals": [marginal.distribution for marginal in self.marginals],
            "copula_correlation": self.copula_correlation,
        }


class StudentCopula(GaussianCopula):
    """Marginals joined by a Student copula, under which extremes come together.

    Give ``copula_correlation`` (the shape matrix of the underlying Student vector) or ``kendall``.
    """

    extra_dimensions = 1  # the scale that all inputs share

    def __init__(
        self,
        marginals: Marginals,
        degrees_of_freedom: float,
        *,
        copula_correlation: ArrayLike | None = None,
        kendall: ArrayLike | None = None,
    ) -> None:
        if (copula_correlation is None) == (kendall is None):
            raise TypeError("say which correlation is meant: give copula_correlation or kendall")
        super().__init__(marginals, copula_correlation=copula_correlation, kendall=kendall)
        self.degrees_of_freedom = as_positive("degrees_of_freedom", degrees_of_freedom)
        self._chi_square = QuantileMap([Marginal(stats.chi2(self.degrees_of_freedom))])

    def normal_scores(self, points: Floats) -> Floats:
        freedom = self.degrees_of_freedom
        divisor = np.sqrt(np.maximum(self._chi_square(points[:, -1:]), 1e-300) / freedom)
        student = super().normal_scores(points[:, :-1]) / divisor
        tails = np.maximum(special.stdtr(freedom, -np.abs(student)), 1e-300)
        return -np.sign(student) * special.ndtri(tails)

    def points(self, values: Floats, scores: Floats) -> Floats:
        """The shared scale is not seen in the values, so it is put at its mean given them."""
        freedom = self.degrees_of_freedom
        student = -np.sign(scores) * special.stdtrit(freedom, special.ndtr(-np.abs(scores)))
        whitened = super().points(values, student)
        squares = (whitened**2).sum(axis=1, keepdims=True)
        divisor_squared = (freedom + scores.shape[1]) / (freedom + squares)
        shared = Marginal(stats.chi2(freedom)).to_normal(freedom * divisor_squared)
        return np.hstack([whitened * np.sqrt(divisor_squared), shared])

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"degrees_of_freedom": self.degrees_of_freedom}


def as_copula(law: Any) -> GaussianCopula | None:
    """``law`` as a copula, if it is one or a scipy multivariate normal or t."""
    if isinstance(law, GaussianCopula):
        return law
    if hasattr(law, "cov_object"):
        spreads, correlation = _split_covariance(law.cov)
        normals = [stats.norm(*pair) for pair in zip(law.mean, spreads, strict=True)]
        return GaussianCopula(normals, copula_correlation=correlation)
    if hasattr(law, "shape_info"):
        spreads, correlation = _split_covariance(law.shape)
        students = [stats.t(law.df, *pair) for pair in zip(law.loc, spreads, strict=True)]
        return StudentCopula(students, law.df, copula_correlation=correlation)
    return None


def _split_covariance(covariance: Floats) -> tuple[Floats, Floats]:
    spreads = np.sqrt(np.diag(covariance))
    if not spreads.all():
        raise ValueError("an input has zero variance; list that constant as an input of its own")
    return spreads, covariance / np.outer(spreads, spreads)


def _given_correlation(
    size: int, names: Names, **options: ArrayLike | None
) -> tuple[str, Floats, Names]:
    given = {kind: value for kind, value in options.items() if value is not None}
    if len(given) != 1:
        raise TypeError(f"say which correlation is meant: give one of {', '.join(options)}")
    [(kind, value)] = given.items()
    matrix, columns = read_table(value, kind)
    if matrix.ndim == 0:
        matrix = np.where(np.eye(size, dtype=bool), 1.0, matrix)
    if matrix.shape != (size, size):
        raise ValueError(f"{kind} must be a number or a {size} x {size} matrix, got {matrix.shape}")
    rows = own_labels(cast(Any, value).index) if hasattr(value, "iloc") else None
    if labels := columns or rows:
        names = names or labels
        across = label_order(labels, names, f"the columns of {kind}")
        matrix = matrix[np.ix_(label_order(rows or labels, names, f"the rows of {kind}"), across)]
    in_range = (np.abs(matrix) <= 1 + 1e-12).all()
    if not (in_range and np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)):
        raise ValueError(f"{kind} must be symmetric, within [-1, 1], and 1 on its diagonal")
    return kind, matrix, names


def _to_copula_correlation(kind: str, matrix: Floats, marginals: list[Marginal]) -> Floats:
    if kind == "copula_correlation":
        return matrix
    if any(marginal.is_discrete for marginal in marginals):
        raise ValueError(f"{kind} needs continuous marginals; give copula_correlation instead")
    if kind == "kendall":
        return np.sin(np.pi / 2 * matrix)
    if kind == "spearman":
        return 2 * np.sin(np.pi / 6 * matrix)
    return _match_pearson(matrix, marginals)


def _match_pearson(pearson: Floats, marginals: list[Marginal]) -> Floats:
    """By Mehler's formula, Pearson's correlation is a power series in the copula's."""
    series = _hermite_coefficients(marginals)
    matched = np.eye(len(marginals))
    for first, second in zip(*np.nonzero(np.triu(pearson, 1)), strict=True):
        for index in (first, second):
            law = marginals[index].distribution
            if not math.isfinite(law.var() if marginals[index].is_frozen else law.variance()):
                raise ValueError(
                    f"marginal {index} has no finite variance, so no Pearson correlation; "
                    "give spearman, kendall or copula_correlation instead"
                )
        curve = np.polynomial.Polynomial(np.append(0.0, series[first] * series[second]))
        wanted, least, most = pearson[first, second], curve(-1.0), curve(1.0)
        if not least - 1e-9 <= wanted <= most + 1e-9:
            raise ValueError(
                f"marginals {first} and {second} cannot have Pearson correlation {wanted:g}: "
                f"they allow only {least:.3f} to {most:.3f}"
            )
        root = optimize.brentq(curve - np.clip(wanted, least + 1e-14, most - 1e-14), -1, 1)
        matched[first, second] = matched[second, first] = root
    return matched


def _hermite_coefficients(marginals: list[Marginal], degree: int = 40) -> Floats:
    """Each standardised marginal in orthonormal Hermite polynomials: (marginals, degree)."""
    nodes, weights = special.roots_hermitenorm(degree + 1)
    values = QuantileMap(marginals)(np.repeat(nodes[:, None], len(marginals), axis=1))
    norms = np.sqrt(special.factorial(np.arange(1, degree + 1)))
    polynomials = np.polynomial.hermite_e.hermevander(nodes, degree)[:, 1:] / norms
    coefficients = (values.T * weights) @ polynomials
    return coefficients / np.linalg.norm(coefficients, axis=1, keepdims=True)


def _square_root(correlation: Floats) -> Floats:
    """The symmetric root, which treats the inputs alike and allows perfect correlation."""
    eigenvalues, vectors = np.linalg.eigh(correlation)
    if eigenvalues[0] < -1e-9:
        raise ValueError(
            "these correlations contradict each other: the copula's matrix has the negative "
            f"eigenvalue {eigenvalues[0]:.3g}. Weaken some of them."
        )
    return (vectors * np.sqrt(np.maximum(eigenvalues, 0))) @ vectors.T
