"""Expected scores and detection probabilities, at many lengths and thresholds, from one run."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from rareevent.arguments import as_count, as_number
from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.pinning import pin
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.watermarks.score import WatermarkScore, check_score, green_masses
from rareevent.lm.means.result import Expectation, summarise
from rareevent.lm.means.terms import Terms, collect_terms
from rareevent.lm.observables.base import Observable, Tracker
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.control_variates import assign_folds
from rareevent.stats.estimate import Estimate
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.trust import weight_doubt
from rareevent.stats.weights import LogWeights

_FOLDS = 10
_PATHS_KEPT = 60
_FEWEST_OUTCOMES = 3  # of each kind; with fewer the paths that hold the variance are unseen


@dataclass(frozen=True, kw_only=True, repr=False)
class WatermarkGrid(Result, tag="WatermarkGrid"):
    """The mean z at each length, and the detection probability at each length and threshold."""

    lengths: tuple[int, ...]
    thresholds: tuple[float, ...]
    scores: tuple[Expectation, ...]
    detections: tuple[tuple[Expectation, ...], ...]
    green_paths: Ints  # the running green count of some samples, (samples, longest + 1)
    path_lengths: Ints
    green_rate: float  # the mean green mass
    # For each threshold, the green tokens that detection needs among 0, 1, ... generated.
    green_needed: Ints
    work: int
    provenance: Provenance | None = None

    def detection(self, length: int, threshold: float) -> Expectation:
        return self.detections[self.lengths.index(length)][self.thresholds.index(threshold)]

    @property
    def reliable(self) -> bool:
        return all(cell.reliable for row in (self.scores, *self.detections) for cell in row)

    def potential(self, length: int, threshold: float) -> Floats:
        """The binomial potential, by position and by the green count so far."""
        needed = self.green_needed[self.thresholds.index(threshold), length]
        counts = np.arange(length + 1)
        return stats.binom.sf(needed - counts - 1, length - counts[:, None], self.green_rate)

    def __repr__(self) -> str:
        rows = zip(self.scores, self.detections, strict=True)
        return "\n".join(f"{cell.name}: {cell}" for score, row in rows for cell in (score, *row))


def watermark_grid(
    model: Model,
    prompt: Prompts,
    score: WatermarkScore,
    *,
    lengths: Sequence[int],
    thresholds: Sequence[float],
    samples: int = 1000,
    strict: bool = False,
    coefficient: float | None = None,
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> WatermarkGrid:
    """Estimate the mean z, and P(z >= threshold), of completions cut at each length.

    Detection uses the binomial potential with a cross-fitted green rate (appendix C.1 of arXiv
    2610.11399), which is unbiased. The error bar needs a few samples on each side of a threshold;
    other cells are marked unreliable, and ``probability`` reaches them. ``strict`` tests
    ``z > threshold``, as transformers does. ``prompt``, ``samples`` and ``coefficient`` are as
    in ``expectation``.
    """
    check_model("the model", model)
    check_score(score, model)
    lengths = tuple(as_count("each length", length) for length in np.atleast_1d(lengths).tolist())
    thresholds = tuple(as_number("each threshold", z) for z in np.atleast_1d(thresholds).tolist())
    if not lengths:
        raise ValueError("give at least one length")
    samples, longest = as_count("samples", samples), max(lengths)
    start = model.start(prompt, longest)
    settings = {"model": model, "prompt": [ids.tolist() for ids in start.prompt_ids]}
    settings |= {"score": score, "lengths": lengths, "thresholds": thresholds}
    with Run(
        "lm.watermark_grid",
        settings | {"samples": samples, "strict": strict, "coefficient": coefficient},
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=samples * len(start) * (longest - 1),
        unit="tokens",
    ) as run:
        pin(start, run, batch_size)
        terms = collect_terms(start, [_Marks(score, longest)], longest, samples, run)
    cuts = [_Cut(terms, score, length, coefficient) for length in lengths]
    scored = np.maximum(np.arange(longest + 1) - score.skip_first, 0)
    return WatermarkGrid(
        green_paths=cuts[lengths.index(longest)].green[:_PATHS_KEPT],
        path_lengths=terms.lengths[:_PATHS_KEPT],
        green_rate=float(terms.potential[:, :longest].sum() / terms.lengths.sum()),
        green_needed=np.array([_needed(score, longest, z, strict)[scored] for z in thresholds]),
        lengths=lengths,
        thresholds=thresholds,
        scores=tuple(cut.mean_score() for cut in cuts),
        detections=tuple(tuple(cut.detection(z, strict) for z in thresholds) for cut in cuts),
        work=terms.work,
        provenance=run.provenance,
    )


class _Marks(Observable):
    """Whether each position is green, its green mass being the potential; then if it is scored."""

    def __init__(self, score: WatermarkScore, length: int) -> None:
        self.score = score
        self.labels = tuple(f"{kind} {at}" for kind in ("green", "scored") for at in range(length))

    def values(self, completions: Completions) -> Floats:
        return np.hstack(self.score.marks(completions)).astype(np.float64)

    def tracker(self, prefixes: Prefixes, max_tokens: int) -> Tracker:
        return _Masses(self, np.zeros((len(prefixes), max_tokens)))


@dataclass
class _Masses(Tracker):
    marks: _Marks
    masses: Floats

    def increment(self, step: Step, tokens: Ints) -> None:
        self.masses[step.rows, step.position] = green_masses(self.marks.score.watermark, step)

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        values = self.marks.values(completions)
        return values, np.hstack([self.masses, values[:, self.masses.shape[1] :]])


class _Detected(Observable):
    counts_hits = True
    bounds = (0.0, 1.0)


class _Cut:
    """The run as if it had stopped at ``length`` tokens.

    A potential estimate is the plain value less, at each position, the surprise in the token's
    colour times what a green token would add to the potential.
    """

    def __init__(
        self, terms: Terms, score: WatermarkScore, length: int, coefficient: float | None
    ) -> None:
        self._score, self._length, self._coefficient = score, length, coefficient
        green, scored = (part[:, :length] for part in np.hsplit(terms.plain, 2))
        self._masses = terms.potential[:, :length]
        self._surprises = green - self._masses
        self._surprises[:, : int(score.skip_first)] = 0
        # Tallies before each position, and at the end: (samples, length + 1).
        self.green, self._scored = (
            np.pad(part.cumsum(axis=1), ((0, 0), (1, 0))).astype(np.int64)
            for part in (green * scored, scored)
        )
        self._terms = dataclasses.replace(
            terms,
            lengths=np.minimum(terms.lengths, length),
            stopped=terms.stopped & (terms.lengths <= length),
        )

    def mean_score(self) -> Expectation:
        score, full = self._score, self._length - self._score.skip_first
        z = score.z(self.green[:, -1], self._scored[:, -1])
        return self._summarise(z, score.z(1, full) - score.z(0, full), score, "mean z")

    def detection(self, threshold: float, strict: bool) -> Expectation:
        needed = _needed(self._score, self._length, threshold, strict)
        after = np.arange(self._length)[::-1]
        short = needed[self._scored[:, :-1] + 1 + after] - self.green[:, :-1]
        gains = stats.binom.pmf(short - 1, after, self._rates()[:, None])
        hits = self.green[:, -1] >= needed[self._scored[:, -1]]
        name = f"P(z {'>' if strict else '>='} {threshold:g})"
        estimate = self._summarise(hits.astype(np.float64), gains, _Detected(), name)
        return _checked(estimate, hits, self._terms.origins)

    def _rates(self) -> Floats:
        """For each sample, the mean green mass in the other folds."""
        folds = assign_folds(len(self._masses), _FOLDS)
        totals = np.bincount(folds, self._masses.sum(axis=1))
        tokens = np.bincount(folds, self._terms.lengths)
        return np.clip((totals.sum() - totals) / np.maximum(tokens.sum() - tokens, 1), 0, 1)[folds]

    def _summarise(
        self, plain: Floats, gains: Floats, observable: Observable, name: str
    ) -> Expectation:
        potential = plain - (self._surprises * gains).sum(axis=1)
        terms = dataclasses.replace(self._terms, plain=plain[:, None], potential=potential[:, None])
        name = f"{name} at {self._length} tokens"
        return summarise(terms, 0, observable, name=name, coefficient=self._coefficient)


def _needed(score: WatermarkScore, length: int, threshold: float, strict: bool) -> Ints:
    """The green tokens that detection needs, for each number of scored tokens up to ``length``."""
    counts = np.arange(length + 1)
    return (~score.is_detected(counts, counts[:, None], threshold, strict)).sum(axis=1)


def _checked(estimate: Expectation, hits: Bools, origins: Ints) -> Expectation:
    each = (
        _checked(part, hits[origins == prompt], origins)
        for prompt, part in enumerate(estimate.per_prompt)
    )
    estimate = dataclasses.replace(estimate, per_prompt=tuple(each))
    remedy = (
        f"{hits.sum():,} of {len(hits):,} completions were detected; use more samples, or "
        "lm.probability, whose draws are guided."
    )
    rarer = LogWeights(np.where(hits == (hits.mean() < 0.5), 0.0, -np.inf))
    doubt = weight_doubt(rarer, remedy, fewest=_FEWEST_OUTCOMES, ample=_FEWEST_OUTCOMES)
    bounds = Estimate.from_hits(hits.sum(), len(hits)).log_confidence_interval()
    return estimate if doubt is None else estimate.unreliable(*doubt, log_bounds=bounds)
