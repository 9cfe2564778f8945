"""Splitting and merging of weighted paths, which leaves every expectation as it was.

A path that deserves several copies is split into equal parts. Two that deserve less than one copy
each are merged: one survives, with a chance in proportion to weight times value, and takes on
their summed worth. If the values are right, neither step adds any variance.
"""

import numpy as np
from numba import njit

from rareevent.arrays import Floats, Ints
from rareevent.particles.chain import CEMETERY, HIT, Outcomes
from rareevent.particles.hitting.guide import COST, EFFORT, GROUPS, VALUE

MERGE_BELOW = 0.6  # deserved copies


@njit(cache=True, nogil=True, no_cfunc_wrapper=True)
def tally(
    outcomes: Outcomes, cells: Ints, weights: Floats, table: Floats
) -> tuple[float, float, float]:
    """The weight that hit, and the worth and the future cost of the paths that go on."""
    hit = worth = cost = 0.0
    for path in range(len(weights)):
        cell = np.uint64(cells[path])
        live_weight = weights[path] * (outcomes[path] == CEMETERY)
        hit += weights[path] * (outcomes[path] == HIT)
        worth += live_weight * table[cell, VALUE]
        cost += live_weight * table[cell, COST]
    return hit, worth, cost


@njit(cache=True, nogil=True, no_cfunc_wrapper=True, error_model="numpy")
def merge(
    outcomes: Outcomes,
    cells: Ints,
    weights: Floats,
    island_ends: Ints,
    table: Floats,
    groups: Ints,
    scale: float,
    least_worth: float,
    uniforms: Floats,
    queue: Ints,
    copies: Ints,
) -> tuple[int, int]:
    """Merge light paths in place within each island, and fill in the ``copies`` of every path.

    An island's last light path plays roulette if it is worth less than ``least_worth``. Returns
    the number of copies and of uniforms used. ``queue`` is scratch of ``len(weights) + GROUPS``.
    """
    waiting = queue[len(weights) :]
    total = used = first = 0
    for last in island_ends:
        light = 0
        for path in range(first, last):
            weights[path] *= outcomes[path] == CEMETERY
            queue[light] = path
            deserved = weights[path] * table[np.uint64(cells[path]), EFFORT] * scale
            light += (deserved < MERGE_BELOW) & (weights[path] > 0)
        for group in range(GROUPS):
            waiting[group] = -1
        # First within groups; then each group's leftover moves up to the next.
        for turn in range(light + GROUPS - 1):
            if turn < light:
                path = queue[turn]
                group = groups[np.uint64(cells[np.uint64(path)])]
            else:
                path, group = waiting[turn - light], turn - light + 1
                if path < 0:
                    continue
            other = waiting[np.uint64(group)]
            if other >= 0:
                one, two = np.uint64(path), np.uint64(other)
                worth = weights[one] * table[np.uint64(cells[one]), VALUE]
                summed = worth + weights[two] * table[np.uint64(cells[two]), VALUE]
                path = path if uniforms[np.uint64(used)] * summed < worth else other
                used += 1
                cell = np.uint64(cells[np.uint64(path)])
                weights[one] = weights[two] = 0.0
                weights[np.uint64(path)] = weight = summed / table[cell, VALUE]
                path = path if weight * table[cell, EFFORT] * scale < MERGE_BELOW else -1
            waiting[np.uint64(group)] = path
        path = waiting[GROUPS - 1]
        if path >= 0 and weights[path] * table[cells[path], VALUE] < least_worth:
            raised = least_worth / table[cells[path], VALUE]
            weights[path] = raised if uniforms[used] * raised < weights[path] else 0.0
            used += 1
        first = last
    for path in range(len(weights)):
        rounded = int(weights[path] * table[np.uint64(cells[path]), EFFORT] * scale + 0.5)
        copies[path] = rounded + ((rounded == 0) & (weights[path] > 0))
        total += copies[path]
    return total, used


@njit(cache=True, nogil=True, no_cfunc_wrapper=True, error_model="numpy")
def split(
    states: Floats,
    weights: Floats,
    copies: Ints,
    island_ends: Ints,
    parents: Ints,
    new_states: Floats,
    new_weights: Floats,
) -> None:
    """Make the copies, and move ``island_ends`` to match. ``parents`` has three spare places."""
    filled = first = 0
    for island in range(len(island_ends)):
        for path in range(first, island_ends[island]):
            # Writing ahead spares an unpredictable branch for the usual counts.
            place = np.uint64(filled)
            parents[place] = parents[place + np.uint64(1)] = parents[place + np.uint64(2)] = path
            for extra in range(3, copies[path]):
                parents[filled + extra] = path
            filled += copies[path]
        first, island_ends[island] = island_ends[island], filled
    for child in range(filled):
        parent = np.uint64(parents[child])
        new_weights[child] = weights[parent] / copies[parent]
    for column in range(states.shape[1]):
        for child in range(filled):
            new_states[child, column] = states[np.uint64(parents[child]), column]
