"""Splitting and merging of weighted paths, which leaves every expectation as it was.

A path that deserves several copies is split into equal parts. Two that deserve less than one copy
each are merged: one survives, with a chance in proportion to weight times value, and takes on
their summed worth. If the values are right, neither step adds any variance.
"""

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.compiled import cached_njit
from rareevent.markov.guide.guide import EFFORT, GROUPS, VALUE
from rareevent.markov.steppers.loop import CEMETERY, HIT, Outcomes

MERGE_BELOW = 0.6  # deserved copies


@cached_njit(nogil=True, no_cfunc_wrapper=True)
def tally(
    outcomes: Outcomes, cells: Ints, weights: Floats, cell_weights: Floats, hit_paths: Ints
) -> int:
    """Add the weight of the paths that go on to their cells. List and count those that hit."""
    hit = 0
    for path in range(len(weights)):
        cell_weights[np.uint64(cells[path])] += weights[path] * (outcomes[path] == CEMETERY)
        if outcomes[path] == HIT:
            hit_paths[hit] = path
            hit += 1
    return hit


@cached_njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")
def support(
    cell_weights: Floats, bins: Ints, shares: Floats, bin_efforts: Floats, table: Floats
) -> float:
    """Raise the effort and value in ``table`` until each occupied bin has its part of a share.

    This keeps paths at levels that the guide underrates. ``bin_efforts`` is scratch.
    Returns the factor by which the whole effort grew.
    """
    growth = 1.0
    for way in range(len(shares)):
        for each in range(len(bin_efforts)):
            bin_efforts[each] = 0.0
        before = after = occupied = 0.0
        for cell in range(len(table)):
            effort = cell_weights[cell] * table[cell, EFFORT]
            occupied += (effort > 0) & (bin_efforts[bins[way, cell]] == 0)
            bin_efforts[bins[way, cell]] += effort
            before += effort
        least = shares[way] * before / occupied
        for cell in range(len(table)):
            boost = least / bin_efforts[bins[way, cell]]
            if boost > 1 and boost * (1 + table[cell, EFFORT] + table[cell, VALUE]) < 1e280:
                table[cell, EFFORT] *= boost
                table[cell, VALUE] *= boost
            after += cell_weights[cell] * table[cell, EFFORT]
        growth *= after / before if before > 0 else 1.0
    return growth


@cached_njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")
def merge(
    outcomes: Outcomes,
    cells: Ints,
    weights: Floats,
    replicate_ends: Ints,
    table: Floats,
    groups: Ints,
    scale: float,
    least_worth: float,
    uniforms: Floats,
    waiting_paths: Ints,
    waiting_sums: Floats,
    merged_worths: Floats,
    copies: Ints,
) -> tuple[int, int]:
    """Merge light paths in place within each replicate, and fill in the ``copies`` of every path.

    A replicate's last light path plays roulette if it is worth less than ``least_worth``. Returns
    the number of copies and of uniforms used. The three arrays before ``copies`` are scratch: for
    each group the path that waits for a partner, with its worth and deserts, and the results.
    """
    queue = copies  # not needed until the end
    total = used = first = 0
    for replicate in range(len(replicate_ends)):
        light = merged = 0
        for member in range(first, replicate_ends[replicate]):
            path = np.uint64(member)
            weight = weights[path] * (outcomes[path] == CEMETERY)
            deserved = weight * table[np.uint64(cells[path]), EFFORT] * scale
            weights[path], queue[np.uint64(light)] = weight, member
            light += (deserved < MERGE_BELOW) & (weight > 0)
        first = replicate_ends[replicate]
        # First within groups; then each group's leftover moves up to the next. The outcomes are
        # coin tosses, so arithmetic stands in for branches.
        for turn in range(light + GROUPS - 1 if light else 0):
            if turn < light:
                member = queue[np.uint64(turn)]
                cell, weight = np.uint64(cells[np.uint64(member)]), weights[np.uint64(member)]
                weights[np.uint64(member)] = 0.0
                slot = np.uint64(groups[cell])
                worth, deserved = weight * table[cell, VALUE], weight * table[cell, EFFORT] * scale
            else:
                slot = np.uint64(turn - light)
                member = waiting_paths[slot]
                worth, deserved = waiting_sums[slot, 0], waiting_sums[slot, 1]
                if worth == 0:
                    continue
                waiting_sums[slot, 0] = waiting_sums[slot, 1] = 0.0
                slot += np.uint64(1)
            other_worth = waiting_sums[slot, 0]
            loses = uniforms[np.uint64(used)] * (worth + other_worth) >= worth
            used += other_worth > 0
            member += (waiting_paths[slot] - member) * (loses & (other_worth > 0))
            worth += other_worth
            deserved += waiting_sums[slot, 1]
            waits = deserved < MERGE_BELOW
            waiting_paths[slot] = member
            waiting_sums[slot, 0], waiting_sums[slot, 1] = worth * waits, deserved * waits
            queue[np.uint64(merged)], merged_worths[np.uint64(merged)] = member, worth
            merged += not waits
        worth = waiting_sums[GROUPS - 1, 0]
        waiting_sums[GROUPS - 1, 0] = waiting_sums[GROUPS - 1, 1] = 0.0
        if worth > 0:
            queue[merged] = waiting_paths[GROUPS - 1]
            merged_worths[merged] = max(worth, least_worth)
            merged += uniforms[used] * least_worth < worth
            used += 1
        for place in range(merged):
            path = np.uint64(queue[place])
            weights[path] = merged_worths[place] / table[np.uint64(cells[path]), VALUE]
    for member in range(len(weights)):
        rounded = int(weights[member] * table[np.uint64(cells[member]), EFFORT] * scale + 0.5)
        copies[member] = rounded + ((rounded == 0) & (weights[member] > 0))
        total += copies[member]
    return total, used


@cached_njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")
def split(
    weights: Floats,
    copies: Ints,
    replicate_ends: Ints,
    parents: Ints,
    new_weights: Floats,
) -> None:
    """Make the copies, and move ``replicate_ends`` to match. ``parents`` has three spare places."""
    filled = first = 0
    for replicate in range(len(replicate_ends)):
        for path in range(first, replicate_ends[replicate]):
            # Writing ahead spares an unpredictable branch for the usual counts.
            place = np.uint64(filled)
            parents[place] = parents[place + np.uint64(1)] = parents[place + np.uint64(2)] = path
            for extra in range(3, copies[path]):
                parents[filled + extra] = path
            filled += copies[path]
        first, replicate_ends[replicate] = replicate_ends[replicate], filled
    for child in range(filled):
        parent = np.uint64(parents[child])
        new_weights[child] = weights[parent] / copies[parent]
