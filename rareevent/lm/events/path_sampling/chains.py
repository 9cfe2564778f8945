"""Markov chains over completions, whose law is the model's times ``exp(tilt * score)``.

A move keeps the first ``cut`` tokens, redraws the rest from the model, and accepts with
probability ``min(1, exp(tilt * change in score))`` (Dorman et al., arXiv 2602.06791). A batch
shares each cut, which is uniform below ``max_tokens`` whatever the lengths. So the ratio needs no
factor for a change of length, and a chain that ended before the cut stays put.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Forced, Hook, Step, decode
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.events.path_sampling.tree import MassRecorder, TreeBuilder
from rareevent.lm.observables.base import Observable, ObservableLike, as_observable
from rareevent.lm.observables.losses import TokenSum

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class PathProblem:
    """What is sampled and scored."""

    start: Prefixes
    observable: Observable
    max_tokens: int
    # Tilts act on the score held within these limits, so no chain is dragged far past the bins.
    limits: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def checked(
        cls, model: Model, prompt: Prompts, observable: ObservableLike, max_tokens: int
    ) -> Self:
        check_model("the model", model)
        problem = cls(model.start(prompt, max_tokens), as_observable(observable), int(max_tokens))
        if len(problem.start) > 1 or problem.observable.labels is not None:
            raise ValueError("give one prompt, and an observable that is one number")
        return problem

    @property
    def prompt_work(self) -> int:
        models = self.start.model, *self.observable.models
        return sum(self.start.under(model).prompt_work for model in models)

    @property
    def rereads(self) -> bool:
        """Whether a score needs the model's pass over the kept tokens again."""
        return not (self.observable.from_tokens or isinstance(self.observable, TokenSum))

    def cost(self, cuts: Any) -> Any:
        """The most token positions that one chain's move takes, reference models included."""
        keeps_cache = self.start.model.rewinds and not self.rereads
        return self.max_tokens * (1 + len(self.observable.models)) - keeps_cache * cuts

    def complete(
        self,
        prefixes: Prefixes,
        rng: np.random.Generator,
        hooks: list[Hook],
        terms: Floats | None = None,
    ) -> tuple[Completions, Floats]:
        """The prefixes' completions and their scores.

        For a sum over tokens, ``terms`` holds those of the prefixes and is filled in.
        """
        observable = self.observable
        tracker = observable.value_tracker(prefixes, self.max_tokens)
        if terms is None:
            terms = np.zeros((len(prefixes), self.max_tokens))
        if isinstance(observable, TokenSum):
            hooks = [*hooks, _Terms(observable, terms)]
        elif self.rereads:
            hooks = [*hooks, tracker]
        drawn = decode(prefixes, self.max_tokens, rng, hooks, keep_prefixes=True)
        if isinstance(observable, TokenSum):
            scores = terms.sum(axis=1)
        else:
            scores = tracker.finish(drawn)[0] if self.rereads else observable.checked_values(drawn)
        if not np.isfinite(scores).all():
            row = int(np.argmin(np.isfinite(scores)))
            raise ValueError(
                f"the score must be finite here, but it is {scores[row]} for "
                f"{drawn.texts[row]!r}; clip it, or use lm.probability"
            )
        return drawn, np.asarray(scores, dtype=np.float64)


def run_stretch(
    problem: PathProblem,
    tokens: Ints,
    tilt: float,
    cuts: Ints,
    record_masses: bool,
    rng: np.random.Generator,
) -> Arrays:
    """Move a batch of chains once for each cut. ``tokens`` of width 0 start them afresh.

    The result has the ``scores`` of the distinct states, and ``states`` (1 + moves, chains),
    which indexes them. Its ``tokens`` are where the chains ended.
    """
    chains = _Chains(problem, tokens, record_masses, rng)
    states = [chains.states.copy()]
    for cut in cuts.tolist():
        chains.move(cut, tilt)
        states.append(chains.states.copy())
    return ({} if chains.tree is None else chains.tree.arrays()) | {
        "scores": np.concatenate(chains.visited),
        "states": np.array(states, dtype=np.int32),
        "tokens": chains.tokens,
        "proposed": np.array(chains.proposed),
        "work": np.array(chains.prefixes.meter.tokens),
    }


class _Terms(Hook):
    def __init__(self, observable: TokenSum, terms: Floats) -> None:
        self._observable, self._terms = observable, terms

    def observe(self, step: Step, tokens: Ints) -> None:
        self._terms[step.rows, step.position] = self._observable.realised(step, tokens)


class _Replay(Forced):
    """Reads the given tokens, and leaves any later ones to the model."""

    def __init__(self, tokens: Ints) -> None:
        super().__init__(tokens)
        self._width = tokens.shape[1]

    def draw(self, step: Step) -> Any:
        return super().draw(step) if step.position < self._width else None


class _Chains:
    def __init__(
        self, problem: PathProblem, tokens: Ints, record_masses: bool, rng: np.random.Generator
    ) -> None:
        self._problem, self._rng = problem, rng
        everyone = np.arange(len(tokens))
        self.tree = TreeBuilder(len(tokens), problem.max_tokens) if record_masses else None
        empty = problem.start.metered().repeat(len(tokens))
        recorders = self._recorders(empty)
        self._terms = np.zeros((len(tokens), problem.max_tokens))
        hooks = [_Replay(tokens), *recorders]
        first, self._scores = problem.complete(empty, rng, hooks, self._terms)
        assert first.prefixes is not None
        self.prefixes, self.tokens = first.prefixes, first.tokens
        self.states, self.visited, self.proposed = everyone, [self._scores.copy()], 0
        if self.tree is not None:
            self.tree.add(recorders[0], everyone, everyone >= 0, first.lengths)

    def move(self, cut: int, tilt: float) -> None:
        problem = self._problem
        live = np.flatnonzero(self.prefixes.lengths > cut)
        if not len(live):
            return
        kept = 0 if problem.rereads else cut
        prefixes = self.prefixes.select(live).truncate(kept)
        recorders = self._recorders(prefixes)
        hooks = [_Replay(self.tokens[live, :cut]), *recorders]
        terms = np.where(np.arange(problem.max_tokens) < kept, self._terms[live], 0.0)
        proposal, scores = problem.complete(prefixes, self._rng, hooks, terms)
        change = scores.clip(*problem.limits) - self._scores[live].clip(*problem.limits)
        accepted = self._rng.standard_exponential(len(live)) >= -tilt * change
        if self.tree is not None:
            self.tree.add(recorders[0], live, accepted, proposal.lengths)

        movers, rows = live[accepted], np.arange(len(self.tokens))
        rows[movers] = len(rows) + np.flatnonzero(accepted)
        assert proposal.prefixes is not None
        self.prefixes = Prefixes.concatenate([self.prefixes, proposal.prefixes]).select(rows)
        self.tokens[movers] = proposal.tokens[accepted]
        self._terms[movers] = terms[accepted]
        self._scores[movers] = scores[accepted]
        self.states[movers] = self.states.max() + 1 + np.arange(len(movers))
        self.visited.append(scores[accepted])
        self.proposed += len(live)

    def _recorders(self, prefixes: Prefixes) -> list[MassRecorder]:
        return [] if self.tree is None else [MassRecorder(prefixes)]
