"""Whether a proposal covers an event, decided from the distributions and never from samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arguments import check_callable
from rareevent.static.named.conditioned import Conditioned, check_region
from rareevent.static.named.conversions import as_law
from rareevent.static.named.laws import Law
from rareevent.static.named.regions import Box, FiniteSet, HalfSpace, Region
from rareevent.static.named.supports import Support


@dataclass(frozen=True)
class Verdict:
    """A checker's answer: True, False, or None where it cannot decide. Only True is truthy."""

    answer: bool | None
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.answer)

    def __str__(self) -> str:
        word = "undecided" if self.answer is None else "yes" if self.answer else "no"
        return f"{word}: {self.reason}"


# A region that holds the event, or the user's own function of the inputs and the proposal.
Checker = Region | Callable[[Any, Any], Verdict | bool | None]


def check_admissible(event: Region, inputs: Any, proposal: Any) -> Verdict:
    """Whether the proposal has density wherever the inputs have it within ``event``.

    That makes importance sampling unbiased, since its weights integrate to a probability. It says
    nothing of their variance: see ``check_finite_variance``.
    """
    target, source = as_laws(inputs, proposal)
    check_region(event, target)
    if isinstance(source, Conditioned) and source.region == event:
        source = source.base
    wanted, offered = target.supports(), source.supports()
    if isinstance(event, FiniteSet):
        return _check_points(event, target, source)
    if wanted is None or offered is None:
        return Verdict(None, "the support of the inputs or of the proposal is not known")
    gaps = _gaps(event, wanted, offered)
    if gaps:
        column, (low, high) = gaps[0]
        return Verdict(
            False if wanted[column].certain else None,
            f"in coordinate {column} the proposal misses values of the inputs "
            f"between {low:g} and {high:g}",
        )
    if not all(support.certain for support in offered):
        return Verdict(None, "the proposal's declared support suffices, but it may have gaps")
    return Verdict(True, "the proposal has density wherever the inputs do in the region")


def as_laws(inputs: Any, proposal: Any) -> tuple[Law, Law]:
    target, source = as_law("inputs", inputs), as_law("proposal", proposal)
    if target.dimension != source.dimension:
        raise ValueError(
            f"the proposal has {source.dimension} coordinates, but the inputs have "
            f"{target.dimension}; give one distribution for each input"
        )
    return target, source


def consult(checker: Checker | None, inputs: Any, proposal: Any) -> Verdict:
    """The checker's verdict. Without one, the event may lie wherever the inputs do."""
    if isinstance(checker, Region):
        return check_admissible(checker, inputs, proposal)
    if checker is None:
        return _check_everywhere(*as_laws(inputs, proposal))
    check_callable("checker", checker)
    answer = checker(inputs, proposal)
    if isinstance(answer, Verdict):
        return answer
    if answer is not None and not isinstance(answer, bool | np.bool_):
        raise TypeError(f"a checker must return True, False, None or a Verdict, got {answer!r:.80}")
    return Verdict(None if answer is None else bool(answer), "the checker did not clear it")


def require_admissible(checker: Checker | None, inputs: Any, proposal: Any) -> None:
    if not (verdict := consult(checker, inputs, proposal)):
        raise ValueError(
            f"the proposal's support may be narrower than the inputs': {verdict.reason}. That "
            "would bias the estimate. Widen the proposal, or clear it with a checker, such as "
            "checker=rareevent.Interval(low, high) for an event known to lie there."
        )


def _check_everywhere(target: Law, source: Law) -> Verdict:
    """As ``check_admissible``, but a declared support is believed unless it is refuted."""
    everywhere = Box(np.full(target.dimension, -np.inf), np.inf)
    verdict = check_admissible(everywhere, target, source)
    wanted, offered = target.supports(), source.supports()
    if verdict.answer is not None or offered is None:
        return verdict
    wanted = wanted or [Support.interval(-np.inf, np.inf)] * target.dimension
    if _gaps(everywhere, wanted, offered):
        return verdict
    pairs = zip(target.marginals() or (), source.marginals() or (), offered, strict=False)
    for own, other, support in pairs:
        if support.certain:
            continue
        values = own.from_normal(np.linspace(-7, 7, 281))
        with np.errstate(all="ignore"):
            missed = (own.log_density(values) > -np.inf) & (other.log_density(values) == -np.inf)
        if missed.any():
            return Verdict(False, f"the proposal has no density at {values[missed][0]:g}")
    return Verdict(True, "the proposal's declared support holds that of the inputs")


def _check_points(event: FiniteSet, target: Law, source: Law) -> Verdict:
    wanted, offered = target.supports() or (), source.supports() or ()
    if not all(support.is_discrete for support in wanted):
        return Verdict(True, "continuous inputs give a finite set no probability")
    covered = source.log_density(event.points) > -np.inf
    covered &= all(support.is_discrete for support in offered)
    missed = event.points[(target.log_density(event.points) > -np.inf) & ~covered]
    if len(missed):
        return Verdict(False, f"the proposal gives no probability to {missed[0].tolist()}")
    return Verdict(True, "the proposal gives probability to every possible point of the set")


def _gaps(
    event: Region, wanted: list[Support], offered: list[Support]
) -> list[tuple[int, tuple[float, float]]]:
    """The coordinates in which the proposal misses a part of the event, and that part's extent."""
    if isinstance(event, Box):
        wanted = list(map(Support.within, wanted, event.low, event.high))
        if not all(wanted):
            return []
    elif not isinstance(event, HalfSpace):
        raise TypeError(f"no exact check is known for a {type(event).__name__}")
    pairs = list(zip(wanted, offered, strict=True))
    distinct = {(id(own), id(other)): (own, other) for own, other in pairs}
    missed = {key: own.without(other) for key, (own, other) in distinct.items()}
    return [
        (column, gap.extent)
        for column, (own, other) in enumerate(pairs)
        if (gap := missed[id(own), id(other)])
        and (
            isinstance(event, Box) or reaches(event, [*wanted[:column], gap, *wanted[column + 1 :]])
        )
    ]


def reaches(event: HalfSpace, supports: list[Support]) -> bool:
    """Whether a law on this product of supports gives the half-space any probability."""
    pairs = [pair for pair in zip(event.normal, supports, strict=True) if pair[0]]
    farthest = math.fsum(slope * support.extent[int(slope > 0)] for slope, support in pairs)
    if farthest == event.offset:
        return all(support.is_discrete for _, support in pairs)
    return farthest > event.offset
