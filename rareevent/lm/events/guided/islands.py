"""One batch of particles, steered through the decode loop by a frozen guide.

The islands of a batch share its tokens but never each other's weight, so their totals are
unbiased and uncorrelated, whatever the guide gets wrong.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import Hook, Step, decode
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.guided.features import FeatureMemory
from rareevent.lm.events.guided.guide import CURIOUS, FORECASTS, Guide
from rareevent.lm.events.guided.moves import Menu, TiltedDraw, choose
from rareevent.lm.events.guided.trace import CAPPED, STOPPED, Singles
from rareevent.lm.observables.base import Tracker
from rareevent.smc.weight_window import weight_window

# This part of every draw follows the model, so that a move which the guide wrongly rules out is
# still made by particles that are close to the event.
_UNGUIDED = 0.02


def run_islands(
    guide: Guide, allowance: int, island_count: int, record: bool, rng: np.random.Generator
) -> dict[str, Any]:
    """Weighted completions for at most ``allowance`` tokens, and on request their trace.

    In each island the weights of the completions in any set sum, on average, to its probability.
    """
    problem = guide.running.problem
    ration = Ration(guide, allowance)
    island_size = max(ration.rows(0, 0) // island_count, 1)
    prefixes = problem.start.metered().repeat(island_count * island_size)
    tracker = problem.observable.value_tracker(prefixes, problem.max_tokens)
    recorder = _Recorder(guide) if record else None
    particles = _Particles(guide, ration, prefixes, tracker, recorder)
    hooks = [tracker, *particles.advisers, particles]
    completions = decode(prefixes, problem.max_tokens, rng, hooks)
    scores = tracker.finish(completions)[0]
    possible = np.isfinite(completions.token_log_probabilities).all(axis=1)
    output = {
        "tokens": completions.tokens[possible],
        "scores": scores[possible],
        "log_weights": particles.log_weights[possible] - np.log(island_size),
        "islands": particles.roots[possible] // island_size,
        "unfinished": particles.unfinished,
        "work": np.asarray(prefixes.meter.tokens),
    }
    return output | (recorder.arrays(guide.running.axis(scores)) if recorder else {})


class Ration:
    """How many particles may go on at each position, so that the last ones can still finish."""

    def __init__(self, guide: Guide, allowance: int) -> None:
        problem = guide.running.problem
        self._allowance = allowance
        self._passes = problem.passes + problem.adviser_passes
        self._most = 2 * problem.batch_size
        # The last token is free, unless a score's own model reads it a step late.
        self._profile = guide.profile[: max(problem.max_tokens - (problem.passes == 1), 1)]
        self._to_come = np.cumsum(self._profile[::-1])[::-1]

    @staticmethod
    def row_cost(guide: Guide) -> float:
        """The tokens spent for each particle at the busiest position."""
        ration = Ration(guide, 0)
        return float(ration._passes * ration._to_come[0] / ration._profile.max())

    def rows(self, position: int, spent: int) -> int:
        """At least 1; but 0, for no limit, where a step costs nothing."""
        if position == len(self._profile):
            return 0
        spare = (self._allowance - spent) // self._passes - (len(self._profile) - position)
        return min(1 + int(spare * self._profile[position] / self._to_come[position]), self._most)


class _Particles(Hook):
    """Arrays cover the whole batch. A finished row stays in it, and is never resampled."""

    def __init__(
        self,
        guide: Guide,
        ration: Ration,
        prefixes: Prefixes,
        tracker: Tracker,
        recorder: "_Recorder | None",
    ) -> None:
        self._guide, self._ration, self._tracker, self._recorder = guide, ration, tracker, recorder
        self._meter, count = prefixes.meter, len(prefixes)
        self.advisers = [follow(prefixes) for follow in guide.running.problem.advisers]
        self._own = guide.own_opinions
        self.roots = np.arange(count)
        self.log_weights = np.zeros(count)
        self.unfinished = np.zeros(len(guide.profile))  # the share of importance, by position
        self._curious_worth = np.zeros(count)  # a log
        self._running = np.full(count, guide.running.initial())
        self._memory = FeatureMemory(count, len(guide.moves), guide.unit)

    def ancestors(self, step: Step) -> Ints:
        guide, rows = self._guide, step.rows
        tokens = step.prefixes.tokens[:, : step.position]
        menu = guide.moves.menu(step.prefixes, step.next, step.position)
        features = self._memory.features(rows, step.position, menu, step.next)
        factors = guide.factors(tokens, self._running[rows], features, menu)
        means = np.einsum("rom,rm->ro", factors, menu.masses)
        stakes = self._stakes(step, means) + 1e-300
        importance = stakes.sum(axis=1)
        self.unfinished[step.position] = importance.sum()
        limit = self._ration.rows(step.position, self._meter.tokens) or len(rows)
        chosen, log_factors = weight_window(importance, limit, step.rng)
        if self._recorder:
            self._recorder.add_nodes(tokens, self._running[rows], features, menu, chosen)
        # What each opinion has staked on a particle is its say in the next draw.
        self._says = stakes[chosen] / importance[chosen, None]
        factors = factors[chosen] / means[chosen, :, None]
        self._curious_factors = factors[:, CURIOUS]
        mixed = np.einsum("ro,rom->rm", self._says[:, : self._own], factors)
        mixed += _UNGUIDED * self._says[:, : self._own].sum(axis=1, keepdims=True)
        self._own_draw = TiltedDraw(menu.select(chosen), mixed / mixed.max(axis=1, keepdims=True))
        self.log_weights[rows[chosen]] += log_factors  # copies of one row agree
        return np.concatenate([rows[chosen], np.delete(np.arange(len(self.roots)), rows)])

    def select(self, ancestors: Ints) -> None:
        self.roots, self.log_weights = self.roots[ancestors], self.log_weights[ancestors]
        self._curious_worth = self._curious_worth[ancestors]
        self._running = self._running[ancestors]
        self._memory.select(ancestors)

    def draw(self, step: Step) -> Ints:
        tokens = self._own_draw.draw(step.next, step.rng)
        if self.advisers:
            speakers = choose(self._says, step.rng)
            for opinion, adviser in enumerate(self.advisers, self._own):
                tokens = np.where(speakers == opinion, adviser.suggest(step), tokens)
        moves, own_boosts = self._own_draw.assess(tokens)
        with np.errstate(divide="ignore"):
            log_boosts = np.log(self._says[:, : self._own].sum(axis=1) * own_boosts)
        for opinion, adviser in enumerate(self.advisers, self._own):
            advised = np.log(self._says[:, opinion]) + adviser.log_boost(step, tokens)
            log_boosts = np.logaddexp(log_boosts, advised)
        self.log_weights[step.rows] -= log_boosts
        self._curious_worth[step.rows] += np.log(self._curious_factors[range(len(moves)), moves])
        self._moves, self._log_boosts = moves, log_boosts
        return tokens

    def observe(self, step: Step, tokens: Ints) -> None:
        running, before = self._guide.running, self._running[step.rows]
        if not running.problem.observable.from_tokens:
            so_far = self._tracker.running
            after = before if so_far is None else running.axis(so_far[step.rows])
        elif step.is_last:
            after = before  # the true score is about to be taken
        else:
            earlier = step.prefixes.tokens[:, : step.position]
            after = running.after(np.column_stack([earlier, tokens]), before)
        self._running[step.rows] = after
        self._memory.add_gains(step.rows, after - before)
        if self._recorder:
            self._recorder.add_edges(step, tokens, self._moves, np.exp(-self._log_boosts), after)

    def _stakes(self, step: Step, means: Floats) -> Floats:
        """(rows, opinions) each opinion's share, dealt out by weight times worth.

        Finished rows keep their part, so no effort goes to stragglers that do not matter.
        """
        guide = self._guide
        worth = np.zeros((len(self.roots), len(guide.shares)))  # logs
        worth[:, CURIOUS] = self._curious_worth
        worth[:, FORECASTS : self._own] = np.log(guide.final_values(self._running))
        worth[step.rows, FORECASTS : self._own] = np.log(means[:, FORECASTS:])
        for opinion, adviser in enumerate(self.advisers, self._own):
            worth[:, opinion] = np.maximum(adviser.log_worth(step), -1e6)
        worth += self.log_weights[:, None]
        stakes = np.exp(worth - worth.max(axis=0))
        return stakes[step.rows] * (guide.shares / stakes.sum(axis=0))


class _Recorder:
    """Collects a `trace.Trace`. The unfinished rows lead the batch, in the order drawn."""

    def __init__(self, guide: Guide) -> None:
        self._guide = guide
        self._parts: dict[str, list[Any]] = defaultdict(list)
        self._node_count = self._capped = 0

    def add_nodes(
        self, tokens: Ints, running: Floats, features: Singles, menu: Menu, chosen: Ints
    ) -> None:
        self._add(
            features=features,
            masses=menu.masses.astype(np.float32),
            anchors=self._guide.anchors(tokens),
            positions=np.full(len(tokens), tokens.shape[1]),
            running=running,
            parents=self._node_count + chosen,
        )
        self._node_count += len(running)

    def add_edges(
        self, step: Step, tokens: Ints, moves: Ints, ratios: Floats, arrivals: Floats
    ) -> None:
        going = ~step.prefixes.model.is_stop[tokens]
        children = CAPPED if step.is_last else self._node_count + np.cumsum(going) - 1
        children = np.where(going, children, STOPPED)
        self._capped = len(tokens) * step.is_last
        self._add(children=children, moves=moves, ratios=ratios, arrivals=arrivals)

    def arrays(self, finals: Floats) -> dict[str, Any]:
        """``finals`` are the true scores of the batch, which the last step's rows lead."""
        if self._capped:
            self._parts["arrivals"][-1] = finals[: self._capped]
        return {name: np.concatenate(parts) for name, parts in self._parts.items()}

    def _add(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            self._parts[name].append(array)
