"""MBAR over the tilts that converged, and the checks that decide which tails to believe."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.events.path_sampling.samples import PathSamples
from rareevent.multistate.estimators import reweight
from rareevent.multistate.reweighting import Reweighting
from rareevent.multistate.states import TiltedStates
from rareevent.stats.chain_diagnostics import ChainDiagnostics
from rareevent.stats.estimate import Estimate
from rareevent.stats.histogram import bin_index
from rareevent.stats.means import log_lower_limit
from rareevent.stats.status import Status
from rareevent.stats.trust import FEWEST_DRAWS, Doubt

_REMEDY = "Raise the budget, or use lm.probability, which follows changes of regime."
_STRICT_LEVEL = 0.998


@dataclass(frozen=True)
class Pool:
    """The samples of the tilts that passed their diagnostics, reweighted to the model's law."""

    samples: PathSamples
    kept: Bools  # for each tilt
    diagnostics: tuple[ChainDiagnostics | None, ...]
    reweighting: Reweighting
    completions: Ints  # of the samples in the reweighting

    @classmethod
    def build(cls, samples: PathSamples) -> Self:
        kept = np.ones(len(samples.tilts), dtype=bool)
        diagnostics: list[ChainDiagnostics | None] = [None] * len(kept)
        while True:
            used = kept[samples.rungs]
            completions, origins = (
                samples.completions[used],
                (np.cumsum(kept) - 1)[samples.rungs[used]],
            )
            values = samples.scores[completions].clip(*samples.limits)
            states = TiltedStates(values=values, tilts=samples.tilts[kept])
            result = reweight(states, np.bincount(origins), samples.chains[used], origins)
            rungs, before = np.flatnonzero(kept), kept.sum()
            for rung, found in zip(rungs[1:], result.diagnostics[1:], strict=True):
                diagnostics[rung], kept[rung] = found, found is not None and found.reliable
            if kept.sum() == before:
                # Tilts that a gap parts from the model's own law cannot be weighed against it.
                kept[rungs] = np.isfinite(result.standard_errors)
            if kept.sum() == before:
                return cls(samples, kept, tuple(diagnostics), result, completions)

    def doubt(self, sign: int, edges: Floats) -> Doubt | None:
        """Why the chains of the lower (-1) or upper (1) ladder cannot be believed, if so.

        Any sign of a regime that the chains have not weighed rightly puts the whole side in
        doubt, since that regime may hold most of any bin that direct samples do not reach.
        """
        samples = self.samples
        for rung in np.flatnonzero(~self.kept & (sign * samples.tilts > 0)):
            found, name = self.diagnostics[rung], f"tilt {samples.tilts[rung]:.3g}"
            if found is None or found.reliable:
                return Status.POOR_OVERLAP, f"The {name} overlaps with no lower one; add tilts."
            return found.status, f"At {name}: {found.message} {_REMEDY}"
        return self._doubt_about_tails(sign, edges)

    def _doubt_about_tails(self, sign: int, edges: Floats) -> Doubt | None:
        samples = self.samples

        def beyond(scores: Floats) -> Bools:
            """(scores, edges)"""
            return (scores[:, None] >= edges) == (sign > 0)

        cells = bin_index(samples.scores[self.completions], edges)
        table = beyond(np.r_[-np.inf, edges]).astype(float)
        tails = self.reweighting.averages(table, cells, quantity="probability")
        direct, detours = beyond(samples.direct_scores), beyond(samples.detour_scores)
        # A long visit that ended is only slow mixing, which marks the bins that it touches.
        never_left = beyond(samples.final_scores).sum(axis=0)
        for index in np.flatnonzero(direct.mean(axis=0) < 0.5)[::sign]:
            name, tail = f"P(score {'>=' if sign > 0 else '<'} {edges[index]:.4g})", tails[index]
            if tail.status is Status.UNCONVERGED_CHAINS and never_left[index]:
                return tail.status, f"Some chains are stuck in the tail {name}. {_REMEDY}"
            if tail.status is Status.UNOBSERVED:
                continue
            low, high = replace(tail, log_bounds=None).log_confidence_interval()
            plain = Estimate.from_hits(direct[:, index].sum(), len(direct))
            floor, ceiling = plain.log_confidence_interval(_STRICT_LEVEL)
            terms = np.where(detours[:, index], samples.detour_log_weights, -np.inf)
            floor = max(floor, log_lower_limit(terms))
            if high < floor or low > ceiling:
                return Status.ROUTES_DISAGREE, (
                    f"The chains put {name} at {tail.value_text()}, but independent samples put it "
                    f"between {math.exp(floor):.2g} and {math.exp(ceiling):.2g}. {_REMEDY}"
                )
        return None


def judge_cells(
    cells: list[Estimate], edges: Floats, direct_scores: Floats, doubts: dict[int, Doubt | None]
) -> list[Estimate]:
    """Where the chains are in doubt, fall back on what the direct samples alone can say."""
    hits = np.bincount(bin_index(direct_scores, edges), minlength=len(cells))
    middle = bin_index(np.quantile(direct_scores, 0.5, method="lower"), edges)
    judged = []
    for index, cell in enumerate(cells):
        doubt = (index <= middle and doubts[-1]) or (index >= middle and doubts[1])
        plain = Estimate.from_hits(hits[index], len(direct_scores))
        if cell.reliable and not doubt:
            judged.append(cell)
        elif hits[index] >= FEWEST_DRAWS:
            judged.append(plain)
        else:
            status, message = doubt or (cell.status, f"Too few chains came here. {_REMEDY}")
            if not cell.scaled_value:
                status, message = Status.UNOBSERVED, f"No kept sample fell here. {_REMEDY}"
            bounds = plain.log_confidence_interval(0.99)
            judged.append(cell.unreliable(status, message, log_bounds=bounds))
    return judged
