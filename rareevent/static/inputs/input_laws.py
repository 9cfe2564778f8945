"""The inputs' laws as plain data, so that a saved result can still be reweighted."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special, stats

from rareevent.arrays import Floats
from rareevent.static.inputs.joint import Inputs
from rareevent.static.marginals import Marginal
from rareevent.stats.result import Result

_LISTED = "listed"


@dataclass(frozen=True, kw_only=True)
class Dependence(Result, tag="Dependence"):
    """A copula over the columns from ``start`` to ``stop``. Observed rows have no correlation."""

    start: int
    stop: int
    correlation: Floats | None
    degrees_of_freedom: float | None

    def log_density(self, scores: Floats) -> Floats:
        """Of the copula at these normal scores, up to a constant."""
        assert self.correlation is not None
        freedom = self.degrees_of_freedom
        if freedom is not None:
            scores = -np.sign(scores) * special.stdtrit(freedom, special.ndtr(-np.abs(scores)))
        squares = (scores * np.linalg.solve(self.correlation, scores.T).T).sum(axis=1)
        if freedom is None:
            return ((scores**2).sum(axis=1) - squares) / 2
        apart = (freedom + 1) * np.log1p(scores**2 / freedom).sum(axis=1)
        return (apart - (freedom + scores.shape[1]) * np.log1p(squares / freedom)) / 2


@dataclass(frozen=True, kw_only=True)
class InputLaws(Result, tag="InputLaws"):
    """Each distinct law as scipy's name and parameters, or None if it has none."""

    families: tuple[tuple[str, dict[str, Any]] | None, ...]
    owners: tuple[int, ...]  # each input's place in ``families``
    dependences: tuple[Dependence, ...]

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        distinct = {id(marginal): marginal for marginal in inputs.marginals}
        places = {key: place for place, key in enumerate(distinct)}
        return cls(
            families=tuple(map(_family, distinct.values())),
            owners=tuple(places[id(marginal)] for marginal in inputs.marginals),
            dependences=tuple(
                Dependence(
                    start=columns.start,
                    stop=columns.stop,
                    correlation=getattr(copula, "copula_correlation", None),
                    degrees_of_freedom=getattr(copula, "degrees_of_freedom", None),
                )
                for columns, copula in inputs.copulas
            ),
        )

    def marginals(self) -> list[Marginal | None]:
        distinct = [family and Marginal(_law(*family)) for family in self.families]
        return [distinct[owner] for owner in self.owners]

    def checked(self, inputs: Inputs) -> list[Marginal | None]:
        """The marginals of ``inputs``, which must be the run's own as far as can be told."""
        recorded = [self.families[owner] for owner in self.owners]
        if repr(recorded) != repr([_family(marginal) for marginal in inputs.marginals]):
            raise ValueError("inputs= must be those of the run; give new laws to probability_under")
        return list(inputs.marginals)

    def dependence_of(self, column: int) -> Dependence | None:
        return next((each for each in self.dependences if each.start <= column < each.stop), None)


def _family(marginal: Marginal) -> tuple[str, dict[str, Any]] | None:
    if marginal.listed is None:
        return marginal.family
    return _LISTED, dict(zip(("values", "masses"), marginal.listed, strict=True))


def _law(name: str, parameters: dict[str, Any]) -> Any:
    if name == _LISTED:
        return stats.rv_discrete(values=(parameters["values"], parameters["masses"]))
    family = getattr(stats, name, None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise ValueError(f"scipy.stats has no distribution named {name!r}")
    return family(**parameters)
