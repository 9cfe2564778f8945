"""The frozen plan that one stage's particles follow."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.events.guided.chain import RegimeChain
from rareevent.lm.events.guided.correction import Correction
from rareevent.lm.events.guided.moves import Moves
from rareevent.lm.events.guided.problem import TextProblem
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.trace import Singles

# The guide's own components, which any advice follows.
PLAIN, EXPLORING, SHARP, TEMPERED = range(4)
CORRECTED, OWN = 4, 6  # a sharp and a tempered one

_POWERS = np.array([1.0, 0.5])
_LEAST_VALUE = 1e-280


@dataclass(frozen=True, kw_only=True)
class Guide:
    """A mixture of twists, each of which values prefixes and has a share of the particles.

    The plain one values all alike, which bounds every weight. The exploring one forces moves that
    have seldom been tried. The sharp one is the chain's value, and the tempered one its square
    root, which covers the prefixes that the chain undervalues. Two more are those with the
    ``correction``, if there is one.
    """

    running: RunningScore
    moves: Moves
    unit: float  # a typical step of the running score
    shares: Floats  # (components,)
    profile: Floats  # (max_tokens,) the relative number of particles at each position
    forcing: Floats  # (moves,) the exploring component's chance of forcing each at a step
    chain: RegimeChain | None = None
    correction: Correction | None = None

    @property
    def problem(self) -> TextProblem:
        return self.running.problem

    def on(self, problem: TextProblem) -> Self:
        """The same guide for other prompts."""
        return replace(self, running=replace(self.running, problem=problem))

    def factors(self, tokens: Ints, running: Floats, features: Singles, masses: Floats) -> Floats:
        """(rows, OWN, moves) how each component values each move, after equal lengths."""
        factors = np.ones((len(masses), OWN, masses.shape[1]))
        if chance := self.forcing.sum():
            wanted = self.forcing * (masses > 1e-36)
            wanted /= wanted.sum(axis=1, keepdims=True) * np.maximum(masses, 1e-36)
            factors[:, EXPLORING] = 1 - chance + chance * wanted
        if self.chain is None:
            return factors
        state = tokens.shape[1], running, features, masses
        values = self.chain.after_moves(*state, self.moves.anchors_after(tokens))
        factors[:, SHARP] = values + _LEAST_VALUE
        factors[:, TEMPERED] = np.sqrt(factors[:, SHARP])
        if self.correction is not None:
            # It says what a prefix is worth, and the chain which moves bring that about.
            by_chain = factors[:, SHARP:CORRECTED]
            means = np.einsum("rcm,rm->rc", by_chain, masses)
            corrected = self.correction.values(self.chain, *state, means[:, 0])
            factors[:, CORRECTED:] = (
                by_chain / means[..., None] * corrected[..., None] + _LEAST_VALUE
            )
        return factors

    def final_values(self, scores: Floats) -> Floats:
        """(rows, own components from SHARP on) the values of completions that have finished."""
        rewards = np.ones(len(scores)) if self.chain is None else self.chain.reward(scores)
        powers = np.append(_POWERS, self.correction.powers if self.correction else _POWERS)
        return rewards[:, None] ** powers + _LEAST_VALUE
