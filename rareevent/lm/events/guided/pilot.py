"""Learning the guide from the run's own samples, over rounds that reach ever rarer scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rareevent.arrays import Floats
from rareevent.lm.engine.network import PAD
from rareevent.lm.events.guided.advice import advice_for
from rareevent.lm.events.guided.chain import Goal, RegimeChain
from rareevent.lm.events.guided.correction import Correction
from rareevent.lm.events.guided.grouping import SMALL_VOCABULARY, choose_moves
from rareevent.lm.events.guided.guide import SHARP, Guide
from rareevent.lm.events.guided.particles import Population, guided_sample
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.samples import Sample
from rareevent.lm.events.guided.trace import Trace
from rareevent.runtime.run import Run

# Each round's part of the budget, and the relative error at which it is the last.
_ROUNDS = ((0.035, 0), (0.045, 0.1), (0.055, 0.25), (0.065, 0.75), (0.08, 0.9), (0.1, 1), (0.14, 1))
_LARGEST_ROUND = 50_000  # tokens; the trace takes about 1.5 KB for each

# The shares of the plain and exploring components, then of the sharp and tempered ones.
_FIRST_SHARES = (0.3, 0.7, 0.0, 0.0)
_LEARNING_SHARES = (0.03, 0.15, 0.57, 0.25)
_FINAL_SHARES = (0.04, 0.0, 0.6, 0.36)
_CORRECTED_SHARE, _ADVICE_SHARE = 0.75, 0.4

# A correction is trained where the chain alone leaves one particle this relative variance.
_POOR_VARIANCE = 25
_FEWEST_NODES = 6_000


class Pilot:
    """The rounds so far, and the guides that they support."""

    def __init__(
        self, running: RunningScore, first: Sample, probes: Floats | None, run: Run
    ) -> None:
        self.rounds: list[Sample] = []
        self._run, self._needs_correction = run, False
        moves, running = choose_moves(running, first, probes)
        finals = running.axis(first.scores)
        spread = np.abs(finals - np.median(finals)).mean() or 1.0
        self._guide = Guide(
            running=running,
            moves=moves,
            unit=float(spread / np.sqrt(running.problem.max_tokens)),
            shares=_shares(_FIRST_SHARES, running.problem),
            profile=_profile((first["tokens"] != PAD).mean(axis=0)),
            forcing=np.zeros(len(moves)),
        )

    def learn(self, goal: Goal, error: Callable[[Sample], float], budget: int) -> None:
        """Run rounds until ``error``, a round's relative error at the goal, is small enough."""
        # A real model that is forced often writes nonsense, which teaches little.
        chance = 0.3 if self._guide.problem.model.vocab_size <= SMALL_VOCABULARY else 0.06
        least = Population(self._guide, budget).least_allowance
        visits = np.ones(len(self._guide.moves))
        for part, good_enough in _ROUNDS:
            guide = self._fitted(goal, _LEARNING_SHARES) if self.rounds else self._guide
            guide = replace(guide, forcing=chance / visits / (1 / visits).sum())
            allowance = max(min(int(part * budget), _LARGEST_ROUND), least)
            sample = guided_sample(guide, allowance, self._run, record=True)
            self.rounds.append(sample)
            visits += np.bincount(sample["moves"], minlength=len(visits))
            is_poor = error(sample) ** 2 * len(sample.scores) > _POOR_VARIANCE
            self._needs_correction = len(self.rounds) > 1 and (is_poor or bool(guide.correction))
            if error(sample) < good_enough - 1e-6:
                return

    def final_guide(self, goal: Goal) -> Guide:
        guide = self._fitted(goal, _FINAL_SHARES)
        if guide.correction is None:
            return guide
        # The variance then lies in entering a regime, which must happen early to be of use.
        done = np.linspace(0, 1, len(guide.profile))
        return replace(guide, profile=guide.profile * np.interp(done, [0.35, 1], [1, 0.4]))

    def _fitted(self, goal: Goal, shares: Sequence[float]) -> Guide:
        guide, rounds, rng = self._guide, self.rounds, self._run.generator()
        trace = Trace.join([batch for sample in rounds for batch in sample.batches])
        chain = RegimeChain.fit(trace, goal, guide.running, guide.moves.anchor_count, rng)
        corrects = self._needs_correction and len(trace.running) >= _FEWEST_NODES
        # After the first round, where the guided particles will finish is not known yet.
        unfinished = rounds[-1]["unfinished"].mean(axis=0) if rounds[1:] else guide.profile**0.5
        return replace(
            guide,
            chain=chain,
            correction=Correction.fit(trace, chain, goal, rng) if corrects else None,
            shares=_shares(shares, guide.problem, _CORRECTED_SHARE * corrects),
            profile=_profile(unfinished),
        )


def _shares(shares: Sequence[float], problem: TextProblem, corrected: float = 0.0) -> Floats:
    own = np.append(shares[:SHARP], np.outer([1 - corrected, corrected], shares[SHARP:]))
    count = len(advice_for(problem, 0))
    advised = np.full(count, _ADVICE_SHARE / max(count, 1))
    return np.append(own * (1 - advised.sum()), advised)


def _profile(unfinished: Floats) -> Floats:
    """Never rising, and never so low that an unforeseen long completion gets no particles."""
    return np.maximum.accumulate(np.maximum(unfinished, 0.03)[::-1])[::-1]
