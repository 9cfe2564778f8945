"""Steps in plain Python, on states of any kind."""

import copy
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.steppers.integers import guarded
from rareevent.markov.steppers.layout import Layout
from rareevent.markov.steppers.loop import Function, Functions, Move, States, Stopped, stopping_loop

_ATOMS = frozenset({int, float, bool, str, type(None), np.float64, np.int64, np.bool_})


class PythonStepper:
    def __init__(self, functions: Functions, uses_tape: bool) -> None:
        self._functions, self.uses_tape = functions, uses_tape
        self._layout = Layout([])

    def lay_out(self, examples: States) -> None:
        """Decide which numbers stand for a state."""
        self._layout = Layout(examples.tolist())

    def batch(self, states: list[Any]) -> States:
        return np.fromiter(states, object, len(states))

    def drawn(self, start: Function, count: int, rng: np.random.Generator) -> States:
        return self.batch([copied(start(rng)) for _ in range(count)])

    def state(self, states: States, index: int) -> Any:
        return states[index]

    def numbers(self, states: States) -> Floats:
        return self._layout.numbers(states.tolist())

    def apply(self, function: Function, states: States) -> Any:
        return [function(state) for state in states]

    def advance(
        self, move: Move, rng: np.random.Generator, stopped: Stopped, reuse: bool
    ) -> tuple[int, int]:
        """With ``reuse``, the last child of each parent takes the parent itself."""
        parents = move.parents
        is_last = np.append(parents[1:] != parents[:-1], True) & reuse
        children = [
            guarded(state) if last else copied(state)
            for state, last in zip(move.origins[parents].tolist(), is_last.tolist(), strict=False)
        ]
        loop = stopping_loop(*self._functions, self.uses_tape)
        return loop(_itself, rng, children, range(len(children)), *move[2:], *stopped)

    def call(self, make_loop: Function, *arguments: Any) -> Any:
        """``make_loop(step, score, returned)(like, *arguments)``."""
        return make_loop(*self._functions[:3])(copied, *arguments)


def copied(state: Any) -> Any:
    """A state that shares nothing that can change with the one given."""
    kind = type(state)
    if kind in _ATOMS or (isinstance(state, tuple) and _ATOMS.issuperset(map(type, state))):
        return state
    if isinstance(state, np.ndarray) and not state.dtype.hasobject:
        return guarded(state.copy())
    if kind in (list, dict) and _ATOMS.issuperset(
        map(type, state.values() if kind is dict else state)
    ):
        return state.copy()
    return copy.deepcopy(state)


def _itself(state: Any) -> Any:
    return state
