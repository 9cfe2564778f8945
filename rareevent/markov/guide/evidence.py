"""All that the pilot has seen, and the guide that follows from it."""

import math
from typing import Literal

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.chain import MOST_TAPED_DRAWS
from rareevent.markov.guide.bands import MOST_BANDS, Bands
from rareevent.markov.guide.cell_model import CellModel
from rareevent.markov.guide.forecast import fit_forecast
from rareevent.markov.guide.guide import Guide, make_guide, solve
from rareevent.markov.guide.partition import Partition, refined
from rareevent.markov.guide.scale import ScoreScale
from rareevent.markov.guide.tilting import BROAD_EXTRAS, FINAL_EXTRAS, TiltSearch
from rareevent.markov.problem import HittingProblem
from rareevent.markov.transitions import Arrays, FoundSlices, Transitions, joined, signatures

FEWEST_BANDS, BANDS_BESIDE_FORECAST = 40, 16
MOVES_PER_CELL = 150
MOST_SAMPLES_FOR_CELLS = 30_000
FEW_STATES = 1_000
FEWEST_LAGS, MOST_FORECAST_BANDS = 8, 96
OTHER_STRIDE_TRUST = 0.03
PILOT_SUPPORT = 0.6

Purpose = Literal["survey", "rehearsal", "final"]

_NUMBERS = ("stride", "bands", "path_steps", "draws")


class Evidence:
    def __init__(
        self,
        problem: HittingProblem,
        start_features: Floats,
        start_scores: Floats,
        start_times: Floats,
        budget: int,
        tilts: bool,
    ) -> None:
        self.problem, self.budget, self.tilts = problem, budget, tilts
        self._starts, self._start_time = (start_features, start_scores), float(start_times.min())
        self._dimension = problem.chain.dimension
        self.batches: list[tuple[Transitions, int]] = []  # with their strides
        self.slices = FoundSlices.none(self._dimension)
        self.stride, self.bands, self.path_steps = 1, FEWEST_BANDS, 1.0
        self.draws = 1  # the most that a step was seen to make
        self.goal = -math.inf  # the threshold, or else the best score reached
        # More moves than this improve the guide too little to repay the time of fitting it.
        self.most_moves = (
            150_000 if self._dimension == 1 else min(400_000, 10**7 // self._dimension)
        )

    @property
    def reached_target(self) -> bool:
        return self.goal >= self.problem.threshold

    @property
    def made_progress(self) -> bool:
        return self.reached_target or self.goal > self._starts[1].max()

    def planned_work(self) -> float:
        share = min(0.22 * (1e5 / self.budget) ** 0.25, 0.25)
        return min(share * self.budget, self.most_moves * self.stride)

    def add(self, moves: Transitions, stride: int, draws: int) -> None:
        self.batches.append((moves, stride))
        self.draws = min(max(self.draws, draws), MOST_TAPED_DRAWS)
        self.goal = min(max(self.goal, float(moves.scores.max())), self.problem.threshold)

    def arrays(self) -> Arrays:
        """As a task's output, which ``restore`` reads."""
        moves, strides = zip(*self.batches, strict=True)
        batches = {"sizes": np.array([each.size for each in moves]), "strides": np.array(strides)}
        numbers = {name: np.asarray(getattr(self, name)) for name in _NUMBERS}
        return joined(moves)._asdict() | self.slices._asdict() | batches | numbers

    def restore(self, arrays: Arrays) -> None:
        moves, ends = Transitions.read(arrays), np.cumsum(arrays["sizes"])
        for end, size, stride in zip(
            ends, arrays["sizes"], arrays["strides"].tolist(), strict=True
        ):
            self.add(moves.take(slice(end - size, end)), stride, 1)
        self.slices = FoundSlices(*(arrays[name] for name in FoundSlices._fields))
        for name in _NUMBERS:
            setattr(self, name, arrays[name].item())

    def sample(self) -> Transitions:
        """Some of the ordinary moves, from every batch."""
        most = min(MOST_SAMPLES_FOR_CELLS, 2_000_000 // self._dimension)
        every = math.ceil(self._trusted_moves() / most)
        return joined([moves.ordinary(math.ceil(moves.size / every)) for moves, _ in self.batches])

    def model(self, purpose: Purpose) -> tuple[CellModel, Floats]:
        """The model on new cells, and the law of the start's cell."""
        goal = self.goal if self.made_progress else math.inf
        partition = self._partition(goal, purpose)
        model = CellModel(partition, self._trusted_batches(), goal)
        counts = np.bincount(partition.locate(*self._starts), minlength=model.cells)
        return model, counts / counts.sum()

    def fit(self, purpose: Purpose, support: float = PILOT_SUPPORT) -> Guide:
        model, start = self.model(purpose)
        solution, timing = solve(self.problem, model, start, self.stride, self._start_time)
        tilting = None
        if self.tilts and purpose != "survey":
            extras = FINAL_EXTRAS if purpose == "final" else BROAD_EXTRAS
            tilting = TiltSearch(
                self.draws, self.slices, extras, only_if_it_pays=purpose == "final"
            )
        guide = make_guide(
            model, solution, timing, start, self.stride, self.problem.patience, support, tilting
        )
        # The value should change by less than a factor of two across a band.
        self.bands = int(np.clip(-2.5 * math.log(guide.start_value), FEWEST_BANDS, MOST_BANDS))
        self.path_steps = guide.path_steps
        return guide

    def _trusted_batches(self) -> list[tuple[Transitions, float]]:
        return [
            (moves, 1.0 if stride == self.stride else OTHER_STRIDE_TRUST)
            for moves, stride in self.batches
        ]

    def _trusted_moves(self) -> float:
        return sum(
            (moves.tilted_draws < 0).sum() * trust for moves, trust in self._trusted_batches()
        )

    def _partition(self, goal: float, purpose: Purpose) -> Partition:
        count, sample = self._trusted_moves(), self.sample()
        bands, scale = int(np.clip(count / 12, 8, self.bands)), ScoreScale.fit(sample)
        roots = Partition.of_bands(Bands.spanning(sample.origin_scores, bands, scale))
        if purpose == "survey":
            return roots
        # A forecast leads rehearsals to states that the score would not. But it slows the lookup,
        # and where they found few states the trees alone can tell those apart.
        lags = math.ceil(self.path_steps / self.stride)
        kinds = len(np.unique(signatures(sample.origins)))
        needless = purpose == "final" and kinds <= FEW_STATES
        if self._dimension > 1 and lags >= FEWEST_LAGS and not needless and goal < math.inf:
            forecast = fit_forecast(sample, scale, lags)
            if forecast is not None:
                expected = forecast(sample.origins, sample.origin_scores)
                roots = Partition.of_bands(
                    Bands.spanning(sample.origin_scores, BANDS_BESIDE_FORECAST, scale),
                    (forecast, Bands.spanning(expected, min(bands, MOST_FORECAST_BANDS))),
                )
        most_cells = 64 if self._dimension == 1 else 1_000
        cells = int(np.clip(count / MOVES_PER_CELL, 1, most_cells))
        return refined(roots, sample, cells, is_discrete=kinds <= min(2 * cells, FEW_STATES))
