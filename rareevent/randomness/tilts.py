"""Tapes of uniforms for a batch of paths: stratified, with extra tapes for the rare draws.

Every path gets one ordinary tape. Under a tilt it also gets a random number of extra tapes, each
with one entry held inside a narrow stratum, and now and then further ones. A tape is weighted by
the nominal density over the intensity of all the ways to draw it (Veach and Guibas, 1995), so
weighted sums stay unbiased, and an ordinary tape that meets no tilted stratum keeps its weight.

Paths of one context take their first entries from a randomly shifted Kronecker sequence. Each tape
is uniform, but together they cover the range evenly (as in L'Ecuyer, Lécot and Tuffin, 2008).
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit

STRATIFIED_ENTRIES = 4
MOST_GROUPS = 8
FURTHER_ENTRIES = 0.5  # that an extra tape holds in strata, on average, if it has many
# Shells of a normal: half a standard deviation thick in the tails, and a quarter between them.
_TAILS = special.ndtr(-np.append(np.arange(7.5, 1.4, -0.5), np.arange(1.25, 0.1, -0.25)))
_SHELL_EDGES = np.concatenate([[0.0], _TAILS, [0.5], 1 - _TAILS[::-1], [1.0]])
_STEPS = tuple(np.uint64(x % 1 * 2**64) for x in ((1 + 5**0.5) / 2, 2**0.5, 3**0.5, 7**0.5))


class Slices(NamedTuple):
    """Thin ranges of a step's uniforms, each of which has an outcome of its own."""

    draws: Ints  # which of the step's draws
    lows: Floats
    highs: Floats


class Strata(NamedTuple):
    """A step's draws in groups of neighbours, and each group's range cut into intervals."""

    group_draws: Ints  # (groups + 1,) the first draw of each group
    group_strata: Ints  # (groups + 1,) and its first stratum
    lows: Floats  # (strata,)
    widths: Floats

    @classmethod
    def of(cls, draws: int, slices: Slices) -> Self:
        """The shells, cut further at the ends of ``slices``."""
        groups = min(draws, MOST_GROUPS)
        group_draws = np.arange(groups + 1) * draws // groups
        owners = np.searchsorted(group_draws, slices.draws, "right") - 1
        edges = [
            np.union1d(_SHELL_EDGES, [slices.lows[owners == g], slices.highs[owners == g]])
            for g in range(groups)
        ]
        return cls(
            group_draws,
            np.cumsum([0, *(len(each) - 1 for each in edges)]),
            np.concatenate([each[:-1] for each in edges]),
            np.concatenate([np.diff(each) for each in edges]),
        )

    @property
    def groups(self) -> Ints:
        """The group of each stratum."""
        return np.repeat(np.arange(len(self.group_draws) - 1), np.diff(self.group_strata))

    @property
    def chances(self) -> Floats:
        """How many of a step's draws fall in each stratum, on average."""
        return self.widths * np.diff(self.group_draws)[self.groups]

    def locate(self, draws: Ints, uniforms: Floats) -> Ints:
        owners = np.searchsorted(self.group_draws, draws, "right") - 1
        strata = np.empty(len(draws), np.int64)
        for group, (first, end) in enumerate(
            zip(self.group_strata, self.group_strata[1:], strict=False)
        ):
            rows = owners == group
            strata[rows] = first + np.searchsorted(
                self.lows[first + 1 : end], uniforms[rows], "right"
            )
        return strata

    def over_shells(self) -> Floats:
        """Shares that sum to 1, equal for every shell of every group."""
        shells = np.searchsorted(_SHELL_EDGES, self.lows, "right") - 1
        shares = self.widths / np.diff(_SHELL_EDGES)[shells]
        return shares / shares.sum()

    def over_slices(self, slices: Slices) -> Floats:
        """(slices, strata): shares that sum to 1 over each slice."""
        owners = np.searchsorted(self.group_draws, slices.draws, "right") - 1
        inside = (self.lows >= slices.lows[:, None]) & (self.lows < slices.highs[:, None])
        shares = self.widths * (inside & (self.groups == owners[:, None]))
        return shares / shares.sum(axis=1, keepdims=True)


class Tilt(NamedTuple):
    """How many extra tapes a path gets in each stratum, by its context."""

    strata: Strata
    cumulative: Floats  # (contexts, strata + 1) expected numbers, summed from 0

    @classmethod
    def of(cls, strata: Strata, extras: Floats) -> Self:
        # Numbers far below the rest would be lost in the sums, and their weights with them.
        extras = np.where(extras > 1e-9, extras, 0.0)
        return cls(strata, np.pad(np.cumsum(extras, axis=1), ((0, 0), (1, 0))))

    @property
    def extras(self) -> Floats:
        return self.cumulative[:, -1]


class Tapes(NamedTuple):
    """A tape for each child of a batch of paths. Children keep their parents' order."""

    uniforms: Floats  # (children, steps * draws)
    paths: Ints
    factors: Floats  # of the parent's weight
    tilted_draws: Ints  # the draw of a step that was held in a stratum, or -1
    tilted_uniforms: Floats
    further_factors: Floats  # the weight that undoes the tilts of its other entries


def stratified(contexts: Ints, ends: Ints, width: int, rng: np.random.Generator) -> Floats:
    """A tape of ``width`` for each path. Runs of paths up to each of ``ends`` are independent."""
    uniforms = np.empty((len(contexts), width))
    if uniforms.size:
        _stratify(contexts, ends, np.uint64(rng.bit_generator.random_raw()), uniforms)
    return uniforms


def tilted(tilt: Tilt, contexts: Ints, ends: Ints, steps: int, rng: np.random.Generator) -> Tapes:
    """Tapes for ``steps`` steps. There is under one extra more than ``tilt.extras`` adds up to."""
    room = len(contexts) + int(tilt.extras[contexts].sum()) + 2
    paths, kinds, child_ends = np.empty(room, np.int64), np.empty(room, np.int64), ends.copy()
    count = _add_children(tilt.cumulative, contexts, rng.random(), paths, kinds, child_ends)
    paths, kinds = paths[:count], kinds[:count]
    uniforms = stratified(kinds, child_ends, steps * int(tilt.strata.group_draws[-1]), rng)
    tapes = Tapes(uniforms, paths, np.empty(count), np.full(count, -1), *np.ones((2, count)))
    seed = np.uint64(rng.bit_generator.random_raw())
    _tilt_and_weigh(*tilt.strata, tilt.cumulative, kinds, steps, seed, uniforms, *tapes[2:])
    return tapes


@cached_njit(nogil=True, error_model="numpy", forceinline=True)
def _next_bits(seed: Any) -> tuple[Any, Any]:
    """SplitMix64 (Steele, Lea and Flood, 2014). A NumPy generator is slow to pass to a kernel."""
    seed += np.uint64(0x9E3779B97F4A7C15)
    bits = (seed ^ (seed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return seed, bits ^ (bits >> np.uint64(31))


@cached_njit(nogil=True, error_model="numpy", forceinline=True)
def _fraction(bits: Any) -> float:
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@cached_njit(nogil=True, no_cfunc_wrapper=True)
def _stratify(contexts: Ints, ends: Ints, seed: Any, uniforms: Floats) -> None:
    width, size = uniforms.shape[1], contexts.max() + 1
    phases, owners = np.empty(size, np.uint64), np.empty(size, np.int64)
    for entry in range(min(width, STRATIFIED_ENTRIES)):
        owners[:] = -1
        first, step = 0, _STEPS[entry]
        for run in range(len(ends)):
            for path in range(first, ends[run]):
                context = np.uint64(contexts[np.uint64(path)])
                if owners[context] != run:
                    seed, phases[context] = _next_bits(seed)
                    owners[context] = run
                phases[context] += step
                uniforms[np.uint64(path), entry] = _fraction(phases[context])
            first = ends[run]
    if width > STRATIFIED_ENTRIES:
        for path in range(len(uniforms)):
            for entry in range(STRATIFIED_ENTRIES, width):
                seed, bits = _next_bits(seed)
                uniforms[path, entry] = _fraction(bits)


@cached_njit(nogil=True, no_cfunc_wrapper=True)
def _add_children(
    cumulative: Floats, contexts: Ints, owed: float, paths: Ints, kinds: Ints, ends: Ints
) -> int:
    """List each path's children. A kind is twice the context, plus 1 for an extra child."""
    count = first = 0
    for run in range(len(ends)):
        for path in range(first, ends[run]):
            paths[count], kinds[count] = path, 2 * contexts[path]
            count += 1
            owed += cumulative[contexts[path], -1]
            while owed >= 1:
                paths[count], kinds[count] = path, 2 * contexts[path] + 1
                count, owed = count + 1, owed - 1
        first, ends[run] = ends[run], count
    return count


@cached_njit(nogil=True, error_model="numpy", forceinline=True)
def _last_not_above(values: Floats, first: int, end: int, value: float) -> int:
    size = end - first
    while size > 1:
        half = size >> 1
        first += half * (values[np.uint64(first + half)] <= value)
        size -= half
    return first


@cached_njit(nogil=True, error_model="numpy", forceinline=True)
def _pick(
    sums: Floats, base: int, first: int, end: int, share: float, lows: Floats, widths: Floats
) -> tuple[int, float]:
    """The stratum among ``first:end``, and the uniform, at this share of their extras."""
    point = sums[base + first] + share * (sums[base + end] - sums[base + first])
    at = _last_not_above(sums, base + first, base + end, point)
    within = (point - sums[at]) / (sums[at + 1] - sums[at] + 1e-300)
    uniform = lows[at - base] + min(within, 1.0) * widths[at - base]
    return at - base, min(max(uniform, 1e-300), 1 - 2.0**-53)


@cached_njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")
def _tilt_and_weigh(
    group_draws: Ints,
    group_strata: Ints,
    lows: Floats,
    widths: Floats,
    cumulative: Floats,
    kinds: Ints,
    steps: int,
    seed: Any,
    uniforms: Floats,
    factors: Floats,
    tilted_draws: Ints,
    tilted_uniforms: Floats,
    further_factors: Floats,
) -> None:
    """Relative to the nominal density, extra tapes have the intensity sum_e boost_e * prod_(f != e)
    mixture_f, where entry e is the one held first and each other entry f is held by its chance."""
    draws, sums, count = group_draws[-1], cumulative.ravel(), len(lows)
    for child in range(len(kinds)):
        base, held, held_stratum = (kinds[child] >> 1) * (count + 1), -1, 0
        if kinds[child] & 1:
            # The first entry, which is stratified, picks the stratum and the place within it.
            held_stratum, uniform = _pick(sums, base, 0, count, uniforms[child, 0], lows, widths)
            group = 0
            while group_strata[group + 1] <= held_stratum:
                group += 1
            seed, bits = _next_bits(seed)
            uniforms[child, 0] = _fraction(bits)
            seed, bits = _next_bits(seed)
            members = group_draws[group + 1] - group_draws[group]
            step, member = divmod(int(_fraction(bits) * members * steps), members)
            tilted_draws[child] = group_draws[group] + member
            held = step * draws + tilted_draws[child]
            uniforms[child, held] = tilted_uniforms[child] = uniform
        further = FURTHER_ENTRIES / sums[base + count]
        mixtures, boosts, others = 1.0, 0.0, 1.0
        for group in range(len(group_draws) - 1):
            first, end = group_strata[group], group_strata[group + 1]
            if sums[base + first] == sums[base + end]:
                continue
            per_entry = 1 / (steps * (group_draws[group + 1] - group_draws[group]))
            chance = further * (sums[base + end] - sums[base + first]) * per_entry
            for step in range(steps):
                for draw in range(group_draws[group], group_draws[group + 1]):
                    entry, at = step * draws + draw, -1
                    if entry == held:
                        at = held_stratum
                    elif held >= 0:
                        seed, bits = _next_bits(seed)
                        share = _fraction(bits) / chance
                        if share < 1:
                            at, uniforms[child, entry] = _pick(
                                sums, base, first, end, share, lows, widths
                            )
                    if at < 0:
                        at = _last_not_above(lows, first, end, uniforms[child, entry])
                    boost = (sums[base + at + 1] - sums[base + at]) * per_entry / widths[at]
                    mixture = 1 - chance + further * boost
                    mixtures, boosts = mixtures * mixture, boosts + boost / mixture
                    others *= 1.0 if entry == held else mixture
        factors[child], further_factors[child] = 1 / (1 + mixtures * boosts), min(1 / others, 1.0)
