"""Which draws to tilt in each cell: those that the pilot saw multiply a path's value."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from rareevent.arrays import Floats, Ints
from rareevent.markov.chain import MOST_TAPED_DRAWS
from rareevent.markov.guide.cell_model import CellModel, Timing
from rareevent.markov.transitions import FoundSlices
from rareevent.randomness.tilts import Slices, Strata, Tilt

# Extra children of each path that are spread over all strata, whatever is known of them.
BROAD_EXTRAS, FINAL_EXTRAS = 0.5, 0.15
LEAST_RATIO = 2.0  # of the values after and before, that is worth a tilt
LEAP_RATIO = 4.0  # from which splitting alone does badly
NEIGHBOURS = (0.1, 0.35, 1.0, 0.35, 0.1)  # the least extras of nearby strata, as a share
BOOST = 1.5  # of a stratum's intensity, for each further unit of that ratio
SHARED = 0.4
MOST_EXTRAS = 3.0
LEAST_GAIN = 1.2  # in the standard error, for which the final run pays the tilts' cost
MOST_SLICES = 400  # distinct ones, that a table has room for
THIN = 1e-4  # a slice that the ensemble may never meet by chance
LEAST_SLICE_SHARE = 0.005
COARSE_BANDS = 8


class Tilting(NamedTuple):
    tilt: Tilt | None
    pays: bool
    slice_share: float  # of the value, that passes through slices too thin to be met by chance


def broad_tilt(draws: int, slices: Slices) -> Tilt:
    """A tilt of one context, for when nothing is known."""
    draws = min(draws, MOST_TAPED_DRAWS)
    slices = Slices(*(column[_fitting(slices)] for column in slices))
    strata = Strata.of(draws, slices)
    shares = strata.over_shells()
    if len(slices.lows):
        shares = (shares + strata.over_slices(slices).mean(axis=0)) / 2
    return Tilt.of(strata, BROAD_EXTRAS * shares[None])


class TiltSearch(NamedTuple):
    draws: int
    found: FoundSlices
    broad_extras: float
    only_if_it_pays: bool

    def choose(
        self,
        model: CellModel,
        timing: Timing,
        stride: int,
        values: Floats,
        shares: Floats,
        spreads: Floats,
    ) -> Tilting:
        """``values`` are by period and cell. Of each cell, ``shares`` is the value that passes
        through it, and ``spreads`` the relative deviation of its moves."""
        found = FoundSlices(*(column[_fitting(self.found.slices)] for column in self.found))
        strata = Strata.of(self.draws, found.slices)
        chances = stride * strata.chances
        ratios = _value_ratios(model, timing, strata, values)
        ratios[ratios < LEAST_RATIO] = 0.0
        flows = np.minimum(chances * ratios, 1.0)
        ordinary, leaps = np.minimum(spreads, 1.0), flows * (ratios > LEAP_RATIO)
        untilted = shares @ np.sqrt(ordinary**2 + (leaps**2 / chances).sum(axis=1))
        pays = bool(untilted > LEAST_GAIN * (shares @ (ordinary + leaps.sum(axis=1))))
        slice_share = stride * float(shares @ _slice_flows(model, self.found, values[0]))
        pays |= slice_share > LEAST_SLICE_SHARE
        if self.only_if_it_pays and not pays:
            return Tilting(None, False, slice_share)

        extras = np.minimum(BOOST * chances * np.maximum(ratios - LEAST_RATIO, 0), 1.0) * pays
        # Few moves were seen in each stratum, and the part of one that leaps is easily missed.
        extras = ndimage.grey_dilation(np.log(extras + 1e-300), structure=np.log([NEIGHBOURS]))
        extras = np.exp(extras)
        extras /= np.maximum(extras.sum(axis=1, keepdims=True) / MOST_EXTRAS, 1)
        in_slices = np.zeros(extras.shape)
        if len(found.slice_lows):
            cells = model.partition.locate(found.slice_features, found.slice_scores)
            np.add.at(in_slices, cells, strata.over_slices(found.slices))
            in_slices /= np.maximum(in_slices.sum(axis=1, keepdims=True), 1e-300)
        # What pays in some cells may have gone unseen in others.
        elsewhere = extras.mean(axis=0) / max(extras.mean(axis=0).sum(), 1.0)
        extras += self.broad_extras * (strata.over_shells() + in_slices / 2) + SHARED * elsewhere
        return Tilting(Tilt.of(strata, extras), pays, slice_share)


def _fitting(slices: Slices) -> np.ndarray:
    """The first slices, up to as many as there is room for."""
    _, firsts, kinds = np.unique(slices.lows, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[kinds] < MOST_SLICES


def _slice_flows(model: CellModel, found: FoundSlices, values: Floats) -> Floats:
    """The share of each cell's value that a step sends through a thin slice, where it has one."""
    cells = model.partition.locate(found.slice_features, found.slice_scores)
    ends = values[model.partition.locate(found.slice_ends, found.slice_end_scores)]
    ends = np.where(np.isinf(found.slice_end_scores), found.slice_end_scores > 0, ends)
    widths = found.slice_highs - found.slice_lows
    flows = np.bincount(cells, widths * (widths < THIN) * ends / values[cells], model.cells)
    return flows / np.maximum(np.bincount(cells, minlength=model.cells), 1)


def _value_ratios(model: CellModel, timing: Timing, strata: Strata, values: Floats) -> Floats:
    """(cells, strata): the root mean square of a move's value after over before, given a draw
    there. A cell with few such moves leans on its band, and a band on its neighbours."""
    moves, origins, ends = model.tilted_moves()
    padded = np.column_stack([values, np.ones(len(values)), np.zeros(len(values))])  # hit, lost
    before = padded[timing.periods(moves.ages, moves.origin_times), origins]
    after = padded[timing.periods(moves.ages + moves.steps, moves.times), ends]
    after = after * moves.further_factors
    places, count = strata.locate(moves.tilted_draws, moves.tilted_uniforms), len(strata.lows)
    bands = model.partition.cell_bands[-1]
    squares = np.zeros((model.cells, count))
    pools: list[Ints] = [bands * COARSE_BANDS // (bands.max() + 1), bands, np.arange(model.cells)]
    for pool in pools:
        units = np.full(pool.max() + 1, 1e-300)
        np.maximum.at(units, pool[origins], before)
        keys, unit = pool[origins] * count + places, units[pool[origins]]
        seen, above, below = (
            np.bincount(keys, weights, len(units) * count).reshape(-1, count)[pool]
            for weights in (
                None,
                moves.counts * np.minimum(after / unit, 1e50) ** 2,
                moves.counts * (before / unit) ** 2,
            )
        )
        squares = (seen * above / (below + 1e-100) + squares) / (seen + 1)
    return np.sqrt(squares)
