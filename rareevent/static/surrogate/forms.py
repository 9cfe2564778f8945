"""Choosing a process's form by likelihood: its coordinates, transform, kernel and pieces."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.static.surrogate.classifier import Classifier, classifier_kernels
from rareevent.static.surrogate.gaussian_process import GaussianProcess, Kernel, Posterior
from rareevent.static.surrogate.pieces import first_planes, fit_planes
from rareevent.static.surrogate.transforms import Coordinates, Transform

_SEARCH_STEPS, _REFIT_STEPS, _TURN_STEPS = 25, 12, 60
_MOST_DIRECTIONS, _CALLS_A_NUMBER = 5, 3
_PIECE_COUNTS = (2, 3, 5, 9, 16)


Process = TypeVar("Process", bound=Posterior, covariant=True)


@dataclass(frozen=True)
class Form(Generic[Process]):
    """A process for some columns of the margins."""

    columns: Ints
    kind: Coordinates
    process: Process


Regression = Form[GaussianProcess]


def fit_form(
    columns: Ints,
    features: dict[Coordinates, Floats],
    margins: Floats,
    limits: Floats,
    earlier: Form[Any] | None,
    search: bool,
) -> Form[Posterior]:
    """The ``earlier`` form on the newest calls; with ``search``, the best of it and some others."""
    if len(columns) == 1 and len(np.unique(margins)) == 2 and margins.min() < 0 < margins.max():
        kernels = classifier_kernels(features["normal"].shape[1])
        if earlier is not None and isinstance(earlier.process, Classifier) and not search:
            kernels = [earlier.process.kernel]
        classifiers = (Classifier(features["normal"], margins, kernel) for kernel in kernels)
        return _ranked(Form(columns, "normal", each) for each in classifiers)[0]
    fit = _Fit(columns, features, margins)
    found = (
        [] if earlier is None or isinstance(earlier.process, Classifier) else [fit.renewed(earlier)]
    )
    if found and not search:
        return found[0]
    fresh = Kernel.initial(features["normal"].shape[1])
    transforms = _transforms(margins, limits) if fit.has_few_ties else [_identity(margins)]
    starts = [fit.at(kind, fresh, transform) for kind in features for transform in transforms]
    found += [fit.tuned(start, _SEARCH_STEPS) for start in _ranked(starts)[:2]]
    best = _ranked(found)[0]
    if len(columns) == 1 and fit.has_few_ties:
        plain = _ranked(form for form in starts if not form.process.transform.is_asinh)[0]
        pieces = _ranked(fit.in_pieces(plain))[:1]
        best = _ranked([best, *(fit.tuned(form, _SEARCH_STEPS) for form in pieces)])[0]
    for change in (fit.other_coordinates, fit.other_smoothness, fit.other_directions):
        best = _ranked([best, *change(best)])[0]
    return best


def _ranked(forms: Iterable[Form[Process]]) -> list[Form[Process]]:
    return sorted(forms, key=lambda form: form.process.cost)


class _Fit:
    """Forms for one set of calls."""

    def __init__(self, columns: Ints, features: dict[Coordinates, Floats], margins: Floats) -> None:
        self._columns, self._features, self._margins = columns, features, margins
        # Tied values would let a logarithm's likelihood grow without bound.
        self.has_few_ties = len(np.unique(margins[:, 0])) > 0.8 * len(margins)

    def at(self, kind: Coordinates, kernel: Kernel, transform: Transform) -> Regression:
        process = GaussianProcess(self._features[kind], self._margins, kernel, transform)
        return Form(self._columns, kind, process)

    def tuned(self, form: Regression, steps: int) -> Regression:
        bend = self.has_few_ties and len(self._columns) == 1 and not form.process.transform.is_asinh
        return dataclasses.replace(form, process=form.process.tuned(steps, bend))

    def renewed(self, earlier: Regression) -> Regression:
        kernel = earlier.process.kernel
        transform = _still_defined(earlier.process.transform, self._margins)
        forms = [self.at(earlier.kind, kernel, transform)]
        if kernel.planes is not None:
            forms.append(self._with_planes(forms[0], kernel.is_convex, kernel.planes))
        return self.tuned(_ranked(forms)[0], _REFIT_STEPS * (2 if len(kernel.directions) else 1))

    def in_pieces(self, form: Regression) -> Iterator[Regression]:
        """The response as the largest, and as the least, of ever more pieces while that helps."""
        calls, width = form.process.features.shape
        for is_convex in (True, False):
            costs = [np.inf]
            for count in (count for count in _PIECE_COUNTS if count * (width + 1) <= calls):
                yield (pieces := self._with_planes(form, is_convex, count))
                if len(costs) > 2 and pieces.process.cost > min(costs) + 0.2 * calls:
                    break
                costs.append(pieces.process.cost)

    def other_coordinates(self, form: Regression) -> Iterator[Regression]:
        for kind in self._features:
            if kind != form.kind:
                other = self.at(kind, form.process.kernel, form.process.transform)
                yield self.tuned(other, _REFIT_STEPS)

    def other_smoothness(self, form: Regression) -> Iterator[Regression]:
        kernel = form.process.kernel
        # At equal lengths the squared exponential is the smoother by far.
        factor = 2.0 if kernel.is_analytic else 0.5
        kernel = dataclasses.replace(
            kernel,
            log_lengths=kernel.log_lengths + np.log(factor),
            directions=kernel.directions / factor,
            is_analytic=not kernel.is_analytic,
        )
        yield self.tuned(self.at(form.kind, kernel, form.process.transform), _SEARCH_STEPS)

    def other_directions(self, form: Regression) -> Iterator[Regression]:
        calls, width = form.process.features.shape
        count = min(width, calls // (_CALLS_A_NUMBER * width), _MOST_DIRECTIONS)
        if len(self._columns) == 1 and count > 1:
            kernel = form.process.with_directions(count)
            yield self.tuned(self.at(form.kind, kernel, form.process.transform), _TURN_STEPS)

    def _with_planes(self, form: Regression, is_convex: bool, start: Floats | int) -> Regression:
        """``start`` is earlier planes, or a number of new ones."""
        features, transform = form.process.features, form.process.transform
        heights = transform(self._margins)[:, 0] * (1 if is_convex else -1)
        first = first_planes(features, heights, start) if isinstance(start, int) else start
        planes = fit_planes(features, heights, first, is_warm=first is start)
        kernel = dataclasses.replace(form.process.kernel, planes=planes, is_convex=is_convex)
        return self.at(form.kind, kernel, transform)


def _identity(margins: Floats) -> Transform:
    return Transform(np.zeros(margins.shape[1]))


def _transforms(margins: Floats, limits: Floats) -> list[Transform]:
    """None; a log, of the response itself if it keeps its limit's sign; and asinh."""
    transforms = [_identity(margins)]
    keeps_sign = ((margins + limits) * limits > 1e-12 * limits**2).all(axis=0)
    if keeps_sign.any():
        transforms.append(Transform(np.divide(1, limits, out=0.0 * limits, where=keeps_sign)))
    elif (lowest := margins.min(axis=0)).max() < 0:
        # The log above the floor that the margins crowd on, if they do.
        gaps = np.quantile(margins, 0.1, axis=0) - lowest
        transforms.append(Transform(1 / (gaps / 10 - lowest * (1 + 1e-9))))
    typical = np.quantile(np.abs(margins), 0.5, axis=0) + 1e-9 * np.ptp(margins, axis=0)
    return [*transforms, Transform(1 / typical, is_asinh=True)]


def _still_defined(transform: Transform, margins: Floats) -> Transform:
    """The nearest transform that covers the newest margins."""
    if len(transform.curvature) != margins.shape[1]:
        return _identity(margins)
    reach = (-transform.curvature * margins).max(axis=0)
    if transform.is_asinh or (reach < 1).all():
        return transform
    return Transform(transform.curvature / np.where(reach < 1, 1, 1.05 * reach))
