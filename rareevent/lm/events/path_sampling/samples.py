"""Everything that one run of path sampling draws: direct samples, detours and chains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.path_sampling.chains import Arrays, PathProblem, run_stretch
from rareevent.lm.events.path_sampling.detours import take_detours
from rareevent.lm.events.path_sampling.ladder import FEWEST_MOVES, Ladder
from rareevent.lm.events.path_sampling.tree import PathTree
from rareevent.runtime.run import Run

_DETOUR_SHARE = 0.05
_FEWEST_DIRECT = 50
_COMMON = 0.1  # direct samples suffice for a tail this heavy
_MOVES_PER_CHAIN = 4_000  # a larger budget goes to more chains
_CHAIN_RANGE = (16, 512)


@dataclass(frozen=True, kw_only=True)
class PathSamples:
    """The kept states. State 0 of ``tilts`` is the model itself, sampled directly."""

    tilts: Floats
    acceptance: Floats  # for each tilt
    limits: tuple[float, float]  # on the score, as the tilts see it
    scores: Floats  # of each distinct completion
    tree: PathTree | None  # likewise
    completions: Ints  # for each sample, in time order within its chain: which completion it is,
    rungs: Ints  # the index of its tilt,
    chains: Ints  # and its chain; a direct sample is a chain of its own
    detour_scores: Floats
    detour_log_weights: Floats
    work: int

    @property
    def direct_scores(self) -> Floats:
        return self.scores[self.completions[self.rungs == 0]]

    @property
    def final_scores(self) -> Floats:
        """Where each tilted chain ended."""
        last = np.zeros(self.chains.max() + 1, dtype=np.int64)
        np.maximum.at(last, self.chains, np.arange(len(self.chains)))
        return self.scores[self.completions[last[self.rungs[last] > 0]]]

    def trace(self, rung: int) -> Floats:
        """The scores of a few of a tilt's chains, (chains, steps), at a few hundred steps."""
        chains, completions = self.chains[self.rungs == rung], self.completions[self.rungs == rung]
        shown = np.array([completions[chains == chain] for chain in np.unique(chains)[:16]])
        return self.scores[shown[:, :: 1 + shown.shape[1] // 500]]


def sample_paths(
    problem: PathProblem,
    edges: Floats,
    budget: int,
    run: Run,
    *,
    tilts: Floats | None = None,
    chains: int | None = None,
    direct_share: float = 0.2,
    record_masses: bool = False,
) -> PathSamples:
    """Draw direct samples, then anneal one ladder of chains towards each rare end of the bins."""
    _check_budget(problem, budget, tilts, chains, direct_share)
    direct = draw_directly(problem, direct_share * budget, record_masses, run)
    detours = _in_batches(
        take_detours, lambda rows: (problem, rows), problem, _DETOUR_SHARE * budget, run
    )
    work = problem.prompt_work + sum(int(part["work"]) for part in direct + detours)
    scores = np.concatenate([part["scores"] for part in direct])
    problem = replace(problem, limits=_limits(scores, edges))

    # Each direction's share of the remaining tokens.
    if tilts is None:
        tails = {-1: np.mean(scores < edges[0]), 1: np.mean(scores >= edges[-1])}
        shares = {sign: 1 for sign, tail in tails.items() if tail < _COMMON}
    else:
        shares = {sign: int(np.sum(sign * tilts > 0)) for sign in (-1, 1) if any(sign * tilts > 0)}
    if not shares and budget - work >= 2 * problem.cost(0):
        more = draw_directly(problem, budget - work, record_masses, run)
        direct, work = direct + more, work + sum(int(part["work"]) for part in more)
    ladders = []
    for sign in list(shares):
        allowance = (budget - work) * shares[sign] / sum(shares.values())
        del shares[sign]
        affordable = 2 * allowance / (_MOVES_PER_CHAIN * problem.max_tokens)
        count = chains or int(np.clip(affordable, *_CHAIN_RANGE))
        ladder = Ladder(problem, count, allowance, record_masses, run)
        if tilts is None:
            ladder.approach(edges, sign, scores)
        else:
            ladder.follow(sign * np.unique(sign * tilts[sign * tilts > 0]))
        work += ladder.work
        ladders.append(ladder)
    return _gather(direct, detours, ladders, problem.limits, work)


def draw_directly(
    problem: PathProblem, allowance: float, record_masses: bool, run: Run
) -> list[Arrays]:
    """Independent completions, as batches of chains that make no move."""

    def arguments(rows: int) -> tuple[Any, ...]:
        return problem, np.empty((rows, 0), np.int64), 0.0, np.empty(0, np.int64), record_masses

    return _in_batches(run_stretch, arguments, problem, allowance, run)


def _check_budget(
    problem: PathProblem, budget: int, tilts: Floats | None, chains: int | None, direct_share: float
) -> None:
    rungs = 2 if tilts is None else np.count_nonzero(tilts)
    moves = rungs * FEWEST_MOVES * (chains or _CHAIN_RANGE[0]) * problem.cost(0)
    least = max(
        (moves + problem.prompt_work) / (1 - direct_share - _DETOUR_SHARE),
        _FEWEST_DIRECT * problem.cost(0) / direct_share,
    )
    if budget < least:
        raise ValueError(
            f"budget must be at least {np.ceil(least):,.0f} tokens for these chains and tilts at "
            f"max_tokens={problem.max_tokens}, got {budget:,}"
        )


def _in_batches(
    function: Callable[..., Arrays],
    arguments: Callable[[int], tuple[Any, ...]],
    problem: PathProblem,
    allowance: float,
    run: Run,
) -> list[Arrays]:
    """Draw as many whole completions as the allowance is sure to cover."""
    count = max(int(allowance // problem.cost(0)), 2)
    size = problem.start.batch_size
    sizes = np.diff([*range(0, count, size), count]).tolist()
    tasks = [(*arguments(rows), run.generator()) for rows in sizes]
    return run.map(function, tasks, work=lambda output: int(output["work"]))


def _limits(direct_scores: Floats, edges: Floats) -> tuple[float, float]:
    """A little beyond the outermost edges, on the sides where they lie in a tail."""
    lower, middle, upper = np.quantile(direct_scores, [0.16, 0.5, 0.84])
    margin = (upper - lower) / 4 or float(np.abs(edges - middle).max()) or 1.0
    return (
        float(edges[0] - margin) if edges[0] <= middle else -np.inf,
        float(edges[-1] + margin) if edges[-1] > middle else np.inf,
    )


def _gather(
    direct: list[Arrays],
    detours: list[Arrays],
    ladders: list[Ladder],
    limits: tuple[float, float],
    work: int,
) -> PathSamples:
    # Blocks of (output, rung, first chain). A stretch's first row is where the last one ended.
    tilts, acceptance, blocks, chain_count = [0.0], [1.0], [], 0
    for output in direct:
        blocks.append((output, output["states"], 0, chain_count))
        chain_count += len(output["tokens"])
    for ladder in ladders:
        for rung in ladder.rungs:
            accepted = proposed = 0
            for stretch in rung.stretches:
                first = chain_count
                for output in stretch:
                    blocks.append((output, output["states"][1:], len(tilts), first))
                    first += len(output["tokens"])
                    accepted += len(output["scores"]) - len(output["tokens"])
                    proposed += int(output["proposed"])
            tilts.append(rung.tilt)
            acceptance.append(accepted / max(proposed, 1))
        chain_count = first

    outputs = [block[0] for block in blocks]
    offsets = np.cumsum([0] + [len(output["scores"]) for output in outputs])
    columns = [
        np.broadcast_arrays(states + offset, rung, first + np.arange(states.shape[1]))
        for (_, states, rung, first), offset in zip(blocks, offsets, strict=False)
    ]
    completions, rungs, chains = (np.concatenate(c, axis=None) for c in zip(*columns, strict=True))
    return PathSamples(
        tilts=np.array(tilts),
        acceptance=np.array(acceptance),
        limits=limits,
        scores=np.concatenate([output["scores"] for output in outputs]),
        tree=PathTree.join(outputs) if "leaves" in outputs[0] else None,
        completions=completions,
        rungs=rungs,
        chains=chains,
        detour_scores=np.concatenate([part["scores"] for part in detours]),
        detour_log_weights=np.concatenate([part["log_weights"] for part in detours]),
        work=work,
    )
