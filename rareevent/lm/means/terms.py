"""Completions turned into independent terms, whose means estimate expectations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Forced, Hook, Step, decode
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.observables.base import Observable
from rareevent.runtime.run import Run

Weighting = Literal["prefix", "sequence"]

MOST_TERMS = 100_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Terms:
    """One row for each completion, and one column for each component of each observable."""

    plain: Floats  # the observable itself, times its weight under a proposal
    potential: Floats  # the potential estimator
    log_probabilities: Floats  # of the completion, under the model
    log_weights: Floats  # zero without a proposal
    identities: Ints  # equal for equal completions
    lengths: Ints
    stopped: Bools
    origins: Ints
    work: int  # prompts included
    max_tokens: int

    def select(self, rows: Any, work: int) -> "Terms":
        arrays = {name: value for name, value in vars(self).items() if np.ndim(value)}
        return replace(self, **{name: value[rows] for name, value in arrays.items()}, work=work)


@dataclass(frozen=True)
class _Recipe:
    observables: Sequence[Observable]
    max_tokens: int
    proposal: Model | None
    weighting: Weighting


def collect_terms(
    start: Prefixes,
    observables: Sequence[Observable],
    max_tokens: int,
    samples: int | Ints,
    run: Run,
    proposal: Model | None = None,
    *,
    weighting: Weighting = "prefix",
    tokens: Ints | None = None,
    batch_size: int | None = None,
) -> Terms:
    """The terms of ``samples`` completions of each prompt; of ``tokens``, if those are given."""
    counts = np.broadcast_to(samples, len(start))
    columns = sum(len(observable.labels or (None,)) for observable in observables)
    if counts.sum() * max(columns, 4) > MOST_TERMS:
        raise ValueError(
            f"{counts.sum():,} completions of {columns:,} observables are more than one run "
            f"holds ({MOST_TERMS:,} terms); split the job, and pool the results"
        )
    origins = np.repeat(start.origins, counts)
    others = {other for observable in observables for other in observable.models}
    models = {start.model, proposal or start.model, *others}
    size = batch_size or start.batch_size
    batches = np.array_split(np.arange(len(origins)), -(-len(origins) // size))
    recipe = _Recipe(observables, max_tokens, proposal, weighting)
    # One prompt is read once for all batches. Of many, a batch holds only its own.
    shared = len(start.prompt_ids) == 1
    tasks, starts = [], [start] * shared
    for rows in batches:
        used, local = np.unique(origins[rows], return_inverse=True)
        own = start if shared else start.restart([start.prompt_ids[i] for i in used])
        starts += [own] * (not shared)
        given = None if tokens is None else tokens[rows]
        tasks.append((own.select(local), shared, recipe, given, run.generator()))
    parts = run.map(_batch_terms, tasks, work=lambda part: float(part["work"]))
    work = sum(int(part.pop("work")) for part in parts)
    work += sum(own.under(model).prompt_work for own in starts for model in models)
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Terms(**arrays, origins=origins, work=work, max_tokens=max_tokens)


def _batch_terms(
    prefixes: Prefixes, shared: bool, recipe: _Recipe, tokens: Ints | None, rng: np.random.Generator
) -> dict[str, NDArray[Any]]:
    if not shared:  # a start of its own, so that the prompts' caches go when the batch ends
        prefixes = prefixes.restart(prefixes.prompt_ids).select(prefixes.origins)
    prefixes = prefixes.metered()
    sums = _Sums(prefixes, recipe)
    hooks = [sums] if tokens is None else [Forced(tokens), sums]
    completions = decode(prefixes, recipe.max_tokens, rng, hooks)
    log_probabilities = completions.token_log_probabilities.sum(axis=1)
    if recipe.proposal is None and np.isneginf(log_probabilities).any():
        raise ValueError(_IMPOSSIBLE.format("model"))
    plain, potential = sums.finish(completions)
    multipliers = np.random.default_rng(0).integers(2**63, size=recipe.max_tokens) | 1
    return {
        "plain": plain,
        "potential": potential,
        "log_probabilities": log_probabilities,
        "log_weights": sums.log_weights,
        "identities": completions.tokens @ multipliers,
        "lengths": completions.lengths,
        "stopped": completions.stopped,
        "work": np.asarray(prefixes.meter.tokens),
    }


_IMPOSSIBLE = (
    "a given completion has probability zero under the {}; "
    "set the temperature and truncation that it was drawn with"
)


class _Sums(Hook):
    """Draws from the proposal, if any, and adds up each potential's expected increments."""

    def __init__(self, prefixes: Prefixes, recipe: _Recipe) -> None:
        self._recipe = recipe
        self._trackers = [item.tracker(prefixes, recipe.max_tokens) for item in recipe.observables]
        widths = [len(item.labels or (None,)) for item in recipe.observables]
        self._sums = [np.zeros((len(prefixes), width)) for width in widths]
        self.log_weights = np.zeros(len(prefixes))

    def draw(self, step: Step) -> Ints | None:
        if self._recipe.proposal is None:
            return None
        return step.next_under(self._recipe.proposal).draw(step.rng.random(len(step.rows)))

    def observe(self, step: Step, tokens: Ints) -> None:
        for tracker, sums in zip(self._trackers, self._sums, strict=True):
            increments = tracker.increment(step, tokens)
            if increments is not None:
                increments = increments.reshape(len(step.rows), -1)
                sums[step.rows] += self._weighted(increments, step.rows, "prefix")
        if self._recipe.proposal is not None:
            self._reweigh(step, tokens, self._recipe.proposal)

    def finish(self, completions: Completions) -> tuple[Floats, Floats]:
        plain, potential, rows = [], [], slice(None)
        for tracker, sums in zip(self._trackers, self._sums, strict=True):
            values, remainders = (part.reshape(sums.shape) for part in tracker.finish(completions))
            plain.append(self._weighted(values, rows))
            explained = self._weighted(tracker.initial + sums, rows, "sequence")
            potential.append(explained + self._weighted(remainders, rows))
        return np.hstack(plain), np.hstack(potential)

    def _weighted(self, values: Floats, rows: Any, only: Weighting | None = None) -> Floats:
        if self._recipe.proposal is None or only not in {None, self._recipe.weighting}:
            return values
        weights = np.exp(self.log_weights[rows])[:, None]
        return np.where(weights > 0, values, 0.0) * weights

    def _reweigh(self, step: Step, tokens: Ints, proposal: Model) -> None:
        proposed = step.next_under(proposal)
        if (np.isinf(step.next.kl(proposed)) & (self.log_weights[step.rows] > -np.inf)).any():
            raise ValueError(
                "the proposal gives zero probability to a token that the model can draw, which "
                "would bias the estimate; use a proposal without top_k or top_p"
            )
        log_proposed = proposed.log_probabilities(tokens)
        if np.isneginf(log_proposed).any():
            raise ValueError(_IMPOSSIBLE.format("proposal"))
        self.log_weights[step.rows] += step.next.log_probabilities(tokens) - log_proposed
