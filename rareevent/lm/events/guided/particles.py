"""Particles, steered through the decode loop by a frozen guide.

The replicates of a batch share its tokens but never each other's weight, so their totals are
unbiased and uncorrelated, whatever the guide gets wrong.
"""

import math

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.budgeting import Batch
from rareevent.lm.engine.decoding import Hook, Step, decode
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.guided.advice import advice_for
from rareevent.lm.events.guided.guide import EXPLORING, OWN, SHARP, Guide
from rareevent.lm.events.guided.moves import TiltedDraw, choose
from rareevent.lm.events.guided.regimes import FeatureMemory
from rareevent.lm.events.guided.samples import Sample, spread_over
from rareevent.lm.events.guided.trace import Recorder
from rareevent.lm.events.result import kept_hits
from rareevent.lm.observables.routes import Tail
from rareevent.runtime.run import Run
from rareevent.smc.weight_window import weight_window
from rareevent.stats.weighted_sample import WeightedSample

_REPLICATES = 48
# This part of every draw follows the model, so that a move which the guide wrongly rules out is
# still made by particles that are close to the event.
_UNGUIDED = 0.02


def guided_sample(
    guide: Guide, allowance: int, run: Run, *, shown: Tail | None = None, record: bool = False
) -> Sample:
    """Completions for at most ``allowance`` tokens, with examples of ``shown``, or their trace."""
    whole = Population(guide, allowance)
    batch_count = math.ceil(allowance / whole.row_cost / (1.5 * guide.problem.start.batch_size))
    batch_count = max(min(batch_count, allowance // whole.least_allowance), 1)
    share = allowance // batch_count
    each = min(math.ceil(_REPLICATES / batch_count), Population(guide, share).rows(0, 0, 0))
    tasks = [(guide, share, each, shown, record, rng) for rng in run.generators(batch_count)]
    batches = run.map(_guided_batch, tasks, work=lambda batch: int(batch["work"]))
    weighted = WeightedSample(
        scores=np.concatenate([batch["scores"] for batch in batches]),
        log_weights=np.concatenate([batch["log_weights"] for batch in batches]),
        replicates=np.concatenate([i * each + b["replicates"] for i, b in enumerate(batches)]),
        replicate_count=batch_count * each,
        method="splitting",
    )
    return Sample(weighted, batches)


class Population:
    """How many particles may go on at each position, so that the last ones can still finish."""

    def __init__(self, guide: Guide, allowance: int) -> None:
        problem = guide.problem
        self._allowance, self._passes = allowance, 1 + len(problem.companions)
        self._most = 2 * problem.start.batch_size
        # The last token is free, unless a score's own model reads it a step late.
        self._profile = guide.profile[
            : max(problem.max_tokens - (not problem.observable.models), 1)
        ]
        self._to_come = np.cumsum(self._profile[::-1])[::-1]
        self._calls = allowance * problem.calls_per_token
        self._calls_to_come = np.cumsum(guide.running.calls[::-1])[::-1]
        # What each particle at the busiest position takes from the allowance.
        for_calls = self._calls_to_come[0] / problem.calls_per_token
        self.row_cost = float(max(self._passes * self._to_come[0] / self._profile[0], for_calls))
        self.least_allowance = math.ceil(2 * max(self._passes * len(self._profile), for_calls)) + 1

    def rows(self, position: int, spent: int, calls: int) -> int:
        """At least 1; but 0, for no limit, where a step costs nothing."""
        if position == len(self._profile):
            return 0
        spare = (self._allowance - spent) // self._passes - (len(self._profile) - position)
        by_tokens = 1 + int(spare * self._profile[position] / self._to_come[position])
        by_calls = (self._calls - calls) / self._calls_to_come[position]
        return max(int(min(by_tokens, by_calls, self._most)), 1)


def _guided_batch(
    guide: Guide,
    allowance: int,
    replicates: int,
    shown: Tail | None,
    record: bool,
    rng: np.random.Generator,
) -> Batch:
    problem, population = guide.problem, Population(guide, allowance)
    size = max(population.rows(0, 0, 0) // replicates, 1)
    prefixes = problem.start.metered().select(spread_over(problem.start, replicates * size, rng))
    particles = _Particles(guide, population, prefixes, Recorder() if record else None)
    hooks = [particles.tracker, *particles.advice, particles]
    completions = decode(prefixes, problem.max_tokens, rng, hooks)
    scores = particles.tracker.finish(completions)[0]
    trace = particles.recorder.arrays(guide.running.axis(scores)) if particles.recorder else {}
    possible = np.isfinite(completions.token_log_probabilities).all(axis=1)
    scores, log_weights = scores[possible], particles.log_weights[possible] - np.log(size)
    return {
        "scores": scores,
        "log_weights": log_weights,
        "replicates": particles.roots[possible] // size,
        "unfinished": particles.unfinished[None],
        "work": np.asarray(prefixes.meter.tokens),
        "calls": np.asarray(particles.calls),
        **kept_hits(shown, completions.tokens[possible], scores, log_weights, rng),
        **trace,
    }


class _Particles(Hook):
    """Arrays cover the whole batch. A finished row stays in it, and is never resampled."""

    def __init__(
        self, guide: Guide, population: Population, prefixes: Prefixes, recorder: Recorder | None
    ) -> None:
        problem, count = guide.problem, len(prefixes)
        self._guide, self._population, self._meter = guide, population, prefixes.meter
        self.tracker = problem.observable.value_tracker(prefixes, problem.max_tokens)
        self.advice, self.recorder = advice_for(problem, count), recorder
        self.roots, self.log_weights = np.arange(count), np.zeros(count)
        self.unfinished = np.zeros(len(guide.profile))  # the share of importance, by position
        self.calls = 0  # of the score, at most
        self._log_forced = np.zeros(count)  # the exploring component's value
        self._running = np.full(count, guide.running.initial)
        self._memory = FeatureMemory(count, len(guide.moves), guide.unit)

    def ancestors(self, step: Step) -> Ints:
        guide, rows = self._guide, step.rows
        tokens, running = step.prefixes.tokens[:, : step.position], self._running[rows]
        moves = guide.moves.open_at(step)
        features = self._memory.features(step, moves)
        factors = guide.factors(tokens, running, features, moves.masses)
        means = np.einsum("rcm,rm->rc", factors, moves.masses)
        by_component = self._importance(step, means) + 1e-300
        importance = by_component.sum(axis=1)
        self.unfinished[step.position] = importance.sum()
        limit = self._population.rows(step.position, self._meter.tokens, self.calls) or len(rows)
        chosen, log_factors = weight_window(importance, limit, step.rng)
        if self.recorder:
            anchors = guide.moves.anchors_after(tokens)
            self.recorder.add_nodes(step, running, features, moves.masses, anchors, chosen)
        # Each component draws a particle's token as often as it accounts for its importance.
        self._responsibilities = by_component[chosen] / importance[chosen, None]
        factors, own = factors[chosen] / means[chosen, :, None], self._responsibilities[:, :OWN]
        self._forcing = factors[:, EXPLORING]
        mixed = np.einsum("rc,rcm->rm", own, factors) + _UNGUIDED * own.sum(axis=1, keepdims=True)
        self._own_draw = TiltedDraw(moves.select(chosen), mixed / mixed.max(axis=1, keepdims=True))
        self.log_weights[rows[chosen]] += log_factors  # copies of one row agree
        return np.concatenate([rows[chosen], np.delete(np.arange(len(self.roots)), rows)])

    def select(self, ancestors: Ints) -> None:
        self.roots, self.log_weights = self.roots[ancestors], self.log_weights[ancestors]
        self._log_forced, self._running = self._log_forced[ancestors], self._running[ancestors]
        self._memory.select(ancestors)

    def draw(self, step: Step) -> Ints:
        tokens, shares = self._own_draw.draw(step.next, step.rng), self._responsibilities
        components = choose(shares, step.rng)
        for component, advice in enumerate(self.advice, OWN):
            tokens = np.where(components == component, advice.suggest(step), tokens)
        self._moves, own_boosts = self._own_draw.assess(tokens)
        with np.errstate(divide="ignore"):
            self._log_boosts = np.log(shares[:, :OWN].sum(axis=1) * own_boosts)
        for component, advice in enumerate(self.advice, OWN):
            advised = np.log(shares[:, component]) + advice.log_boost(step, tokens)
            self._log_boosts = np.logaddexp(self._log_boosts, advised)
        self.log_weights[step.rows] -= self._log_boosts
        self._log_forced[step.rows] += np.log(self._forcing[np.arange(len(tokens)), self._moves])
        return tokens

    def observe(self, step: Step, tokens: Ints) -> None:
        running, before = self._guide.running, self._running[step.rows]
        self._running[step.rows] = after = running.after(step, tokens, before, self.tracker)
        self._memory.add_gains(step.rows, after - before)
        stopped = step.prefixes.model.is_stop[tokens]
        self.calls += int(np.maximum(stopped, running.calls[step.position]).sum())
        if self.recorder:
            self.recorder.add_edges(step, stopped, self._moves, np.exp(-self._log_boosts), after)

    def _importance(self, step: Step, means: Floats) -> Floats:
        """(rows, components) each component's share, dealt out by weight times value.

        Finished rows keep their part, so no effort goes to stragglers that do not matter.
        """
        guide = self._guide
        logs = np.zeros((len(self.roots), len(guide.shares)))
        logs[:, EXPLORING] = self._log_forced
        logs[:, SHARP:OWN] = np.log(guide.final_values(self._running))
        logs[step.rows, SHARP:OWN] = np.log(means[:, SHARP:])
        for component, advice in enumerate(self.advice, OWN):
            logs[:, component] = np.maximum(advice.log_values(step), -1e6)
        logs += self.log_weights[:, None]
        products = np.exp(logs - logs.max(axis=0))
        return products[step.rows] * (guide.shares / products.sum(axis=0))
