"""An event of the user's inputs, and batches of weighted draws that test it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.runtime.run import Run
from rareevent.static.calls.evaluator import Evaluator
from rareevent.static.calls.identity import compare_stored_calls
from rareevent.static.named.laws import Law

_NUMBERS_IN_A_BATCH = 2**19
_LEAST_KEPT = 64


@dataclass(frozen=True)
class Exceedance:
    """The event ``score(X) >= threshold``, for X drawn from ``inputs``."""

    evaluator: Evaluator
    inputs: Law
    threshold: float

    def settings(self) -> dict[str, Any]:
        return {"score": self.evaluator, "inputs": self.inputs, "threshold": self.threshold}

    def compare_stored_calls(self, run: Run) -> None:
        compare_stored_calls(run, self.evaluator, lambda outputs: outputs[:, 0] - self.threshold)

    def scores(self, values: Floats, remote: Bools | None = None) -> Floats:
        """The rows' scores, with failed runs counted as the policy says."""
        scores = self.evaluator(values, remote)[:, 0] if len(values) else np.empty(0)
        failed = np.inf if self.evaluator.on_failure == "hit" else -np.inf
        return np.where(np.isnan(scores), failed, scores)

    def draw(self, proposal: Law, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws with their log likelihood ratios and scores.

        Draws that the inputs could never take weigh nothing, so they are dropped unscored.
        """
        values = np.asarray(proposal.sample(count, rng), dtype=np.float64)
        if values.shape != (count, self.inputs.dimension):
            raise ValueError(
                f"the proposal must draw shape {(count, self.inputs.dimension)}, not {values.shape}"
            )
        log_weights = self.log_ratios(proposal, values)
        if np.isnan(log_weights).any():
            raise ValueError(
                f"the likelihood ratio is undefined at {values[np.isnan(log_weights)][0]}, where "
                "a density is NaN or infinite; choose a proposal that puts less mass there"
            )
        possible = np.isfinite(log_weights)
        values = values if possible.all() else values[possible]
        return {
            "values": values,
            "log_weights": log_weights[possible],
            "scores": self.scores(values),
        }

    def log_ratios(self, proposal: Law, values: Floats) -> Floats:
        """The log of the inputs' density over the proposal's."""
        with np.errstate(all="ignore"):
            wanted = self.inputs.log_density(values)
            return np.where(wanted == -np.inf, -np.inf, wanted - proposal.log_density(values))

    def draw_all(
        self, run: Run, proposal: Law, count: int, kept_share: float = 1.0
    ) -> dict[str, Any]:
        """``draw``, spread over the run's workers.

        ``values`` has only the rows marked in ``kept``: the hits, and the ``kept_share`` of each
        batch that scores highest.
        """
        tasks = [(proposal, size, kept_share, run.generator()) for size in self.batch_sizes(count)]
        batches = run.map(self._draw_best, tasks, work=lambda batch: len(batch["scores"]))
        names = list(batches[0])
        return {name: np.concatenate([batch.pop(name) for batch in batches]) for name in names}

    def _draw_best(
        self, proposal: Law, count: int, share: float, rng: np.random.Generator
    ) -> dict[str, Any]:
        batch = self.draw(proposal, count, rng)
        best = np.sort(batch["scores"])[-max(int(share * count), _LEAST_KEPT) :]
        kept = batch["scores"] >= best.min(initial=self.threshold)
        return batch | {"values": batch["values"][kept], "kept": kept}

    def batch_sizes(self, count: int) -> list[int]:
        """Batches small enough for memory, and enough of them to share among workers."""
        shared = min(8, -(-count // 1024)) if self.evaluator.vectorized else 32
        batches = min(max(shared, -(-count * self.inputs.dimension // _NUMBERS_IN_A_BATCH)), count)
        return [(count + index) // batches for index in range(batches)]
