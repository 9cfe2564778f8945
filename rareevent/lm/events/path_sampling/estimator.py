"""The law of a score by transition path sampling and MBAR."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from rareevent.arguments import as_count, as_fraction, as_number, check_choice
from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.path_sampling.candidates import CANDIDATES, Contest
from rareevent.lm.events.path_sampling.chains import PathProblem
from rareevent.lm.events.path_sampling.pooling import Pool, judge_cells
from rareevent.lm.events.path_sampling.samples import sample_paths
from rareevent.lm.observables.base import ObservableLike
from rareevent.lm.observables.readability import ARI
from rareevent.lm.observables.runs import as_budget, check_calls, text_run
from rareevent.runtime.run import PathLike, RunOptions, Seed
from rareevent.stats.chain_diagnostics import ChainDiagnostics
from rareevent.stats.estimate import Estimate
from rareevent.stats.histogram import Histogram, bin_index, check_edges
from rareevent.stats.status import Status


@dataclass(frozen=True, kw_only=True, repr=False)
class PathHistogram(Histogram, tag="PathHistogram"):
    """A histogram from path sampling. Tilt 0, the first, stands for the direct samples."""

    tilts: Floats
    counts: Ints  # the states sampled at each tilt, after burn-in
    acceptance: Floats
    diagnostics: tuple[ChainDiagnostics | None, ...]
    kept: Bools  # whether the tilt entered the estimate
    overlap: Floats  # of the kept tilts, as MBAR gives it
    traces: tuple[Floats | None, ...]  # (chains, steps) of scores, thinned for a picture
    chosen: tuple[str, ...]  # the potential of each fold
    variance_ratios: dict[str, Floats]  # to MBAR alone, for each potential and each bin

    def details(self) -> str:
        lines = [super().details(), f"{'tilt':>10} {'states':>10} {'accepted':>9}"]
        for rung in np.argsort(self.tilts):
            line = (
                f"{self.tilts[rung]:>10.3g} {self.counts[rung]:>10,} {self.acceptance[rung]:>9.0%}"
            )
            found = self.diagnostics[rung]
            note = "direct samples"
            if found is not None:
                note = f"R-hat {found.r_hat:.3f}, {found.effective_size:,.0f} effective samples"
            lines.append(f"{line}  {note}{'' if self.kept[rung] else ', dropped'}")
        if self.chosen:
            lines.append(f"potentials chosen: {', '.join(self.chosen)}")
        return "\n".join(lines)


def path_sampling(
    model: Model,
    prompt: Prompts,
    observable: ObservableLike,
    bins: ArrayLike,
    *,
    max_tokens: int,
    budget: int = 1_000_000,
    tilts: ArrayLike | None = None,
    chains: int | None = None,
    direct_share: float = 0.2,
    potentials: Sequence[str] | None = None,
    folds: int = 5,
    bootstrap: int = 200,
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> PathHistogram:
    """The probability of each bin of a score, from Markov chains on tilted laws.

    ``bins`` lists the edges; one edge gives just the two tails, ``below`` and ``above``.
    ``budget`` limits the token positions of all stages. ``chains`` chains anneal along a ladder
    for each sign of tilt, sampling the model's law times ``exp(tilt * score)``, with the score
    held just outside the outermost edges. The ladder is chosen on the way unless ``tilts`` is
    given. MBAR pools the chains with direct samples, and each error bar comes from ``bootstrap``
    replicates that redraw whole chains and solve MBAR again (0 takes the first-order formula).

    For ``ARI``, each of ``folds`` folds of chains also gets the one of ``potentials`` that does
    best on the other folds: by default "terminal", "terminal-coefficient", "logistic" and
    "mixture". An empty list leaves MBAR alone.

    The estimates are consistent, not unbiased, and assume that the chains mixed. If a tilt fails
    its diagnostics, chains stick in a tail, or independent samples disagree, every bin on that
    side that direct samples cannot settle is unreliable. No check is sure to see a regime that
    nothing visited; ``lm.probability`` and ``lm.histogram`` search for those.

    Dorman et al. (arXiv 2602.06791), with the potentials of "Estimating Great Expectations under
    Autoregressive Language Models with Potentials" (arXiv 2610.11399).
    """
    problem = PathProblem.checked(model, prompt, observable, max_tokens)
    budget = as_budget(budget)
    check_calls([problem.observable], budget)
    edges, names = check_edges(bins), _check_potentials(potentials, problem)
    if tilts is not None:
        tilts = np.unique([as_number("each tilt", tilt) for tilt in np.ravel(tilts)])
        if not np.isfinite(tilts).all():
            raise ValueError("tilts must be finite")
    if chains is not None:
        chains = as_count("chains", chains, at_least=8)
    if as_fraction("direct_share", direct_share) > 0.9:
        raise ValueError(f"direct_share must be at most 0.9, got {direct_share}")
    folds = as_count("folds", folds, at_least=3, at_most=20)
    bootstrap = bootstrap and as_count("bootstrap", bootstrap, at_least=20)
    settings = {
        "model": model,
        "prompt": prompt,
        "observable": problem.observable,
        "bins": edges,
        "max_tokens": problem.max_tokens,
        "budget": budget,
        "tilts": tilts,
        "chains": chains,
        "direct_share": direct_share,
        "potentials": names,
        "folds": folds,
        "bootstrap": bootstrap,
        "batch_size": batch_size,
    }
    options = RunOptions(rng, n_jobs, progress, checkpoint)
    with text_run("lm.path_sampling", settings, options, problem.start, budget) as run:
        samples = sample_paths(
            problem,
            edges,
            budget,
            run,
            tilts=tilts,
            chains=chains,
            direct_share=direct_share,
            record_masses=bool(names),
        )
        pool = Pool.build(samples)
        result = _analyse(problem, pool, edges, names, folds, bootstrap, run.generator())
    return replace(result, provenance=run.provenance)


def _analyse(
    problem: PathProblem,
    pool: Pool,
    edges: Floats,
    potentials: Sequence[str],
    folds: int,
    bootstrap: int,
    rng: np.random.Generator,
) -> PathHistogram:
    samples = pool.samples

    def averages(table: Floats, rows: Ints, replicates: int) -> list[Estimate]:
        return pool.reweighting.averages(
            table, rows, quantity="probability", bootstrap=replicates, rng=rng
        )

    rows = bin_index(samples.scores[pool.completions], edges)
    cells = averages(np.eye(len(edges) + 1), rows, 0 if potentials else bootstrap)
    chosen: tuple[str, ...] = ()
    ratios = {}
    if potentials:
        contest = Contest(problem, pool, edges)
        selection = contest.run(potentials, folds)
        cells = list(map(_improved, cells, averages(selection.values, pool.completions, bootstrap)))
        everything = np.ones(len(samples.scores), dtype=bool)
        chosen = selection.chosen
        for name, values in (selection.by_candidate | {"selection": selection.values}).items():
            ratios[name] = contest.variance_ratios(values, everything)[1:-1]

    doubts = {sign: pool.doubt(sign, edges) for sign in (-1, 1)}
    cells = judge_cells(cells, edges, samples.direct_scores, doubts)
    # With one edge, the two tails are the whole answer.
    failures = [
        (cell.status, cell.message) for cell in cells if len(edges) == 1 and not cell.reliable
    ]
    status, message = doubts[1] or doubts[-1] or next(iter(failures), (Status.SUCCESS, ""))
    return PathHistogram.from_cells(
        edges,
        [replace(cell, work=samples.work, work_unit="tokens") for cell in cells],
        status=status,
        message=message,
        tilts=samples.tilts,
        counts=np.bincount(samples.rungs),
        acceptance=samples.acceptance,
        diagnostics=pool.diagnostics,
        kept=pool.kept,
        overlap=pool.reweighting.overlap,
        traces=(None, *map(samples.trace, range(1, len(samples.tilts)))),
        chosen=chosen,
        variance_ratios=ratios,
        work=samples.work,
        work_unit="tokens",
    )


def _improved(plain: Estimate, with_potential: Estimate) -> Estimate:
    """The potential's estimate, unless the hits themselves, which it would mask, are in doubt."""
    if plain.status is Status.UNOBSERVED or with_potential.scaled_value <= 0:
        return plain
    if not plain.reliable:
        return with_potential.unreliable(plain.status, plain.message)
    return with_potential if with_potential.reliable else plain


def _check_potentials(potentials: Sequence[str] | None, problem: PathProblem) -> tuple[str, ...]:
    readability = isinstance(problem.observable, ARI)
    if potentials is None:
        return CANDIDATES if readability else ()
    names = (potentials,) if isinstance(potentials, str) else tuple(potentials)
    for name in names:
        check_choice("each potential", name, CANDIDATES)
    if names and not readability:
        raise ValueError("these potentials forecast lm.ARI(); leave them out for other scores")
    return names
