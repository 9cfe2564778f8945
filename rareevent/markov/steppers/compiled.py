"""Steps compiled with Numba, on states held as rows of floats."""

import copy
import functools
import inspect
from typing import Any, Self

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.registry import cpu_target
from numba.extending import is_jitted

from rareevent.arrays import Floats
from rareevent.markov.steppers.loop import Function, Functions, Move, Stopped, stopping_loop
from rareevent.markov.steppers.rows import as_row, load, rebuilt, store, widened
from rareevent.randomness.compiled import PLAIN, TAPED

_CANNOT_COMPILE = (NumbaError, UnsupportedBytecodeError)


class CompiledStepper:
    def __init__(self, functions: Functions, like: Any, uses_tape: bool) -> None:
        self._functions, self._like, self.uses_tape = functions, like, uses_tape
        self._applied: dict[Function, Function | None] = {}

    @classmethod
    def of(cls, given: Functions, example: Any) -> Self | None:
        """None unless the step is compiled, and Numba can hold the state and compile the rest."""
        present = [each for each in given if each is not None]
        if not is_jitted(given.step) or as_row(example) is None:
            return None
        if not all(is_jitted(each) or inspect.isfunction(each) for each in present):
            return None
        functions = Functions._make(
            each if each is None or is_jitted(each) else numba.njit(each) for each in given
        )
        like = np.array(example, order="C") if isinstance(example, list | np.ndarray) else example
        # An array of integers would cut off whatever fraction the step writes into it.
        has_integers = isinstance(like, np.ndarray) and like.dtype.kind in "iu"
        for start in [like.astype(np.float64), like] if has_integers else [like]:
            for generator in (TAPED, PLAIN):
                try:
                    stable = _stable_state(functions.step, start, generator)
                except (*_CANNOT_COMPILE, _SignatureError):
                    if start is like and generator is PLAIN:
                        raise
                    continue
                if all(_takes(each, stable) for each in functions[1:] if each is not None):
                    return cls(functions, stable, generator is TAPED)
                break
        return None

    @property
    def holds_integer_arrays(self) -> bool:
        return isinstance(self._like, np.ndarray) and self._like.dtype.kind in "iu"

    def batch(self, states: list[Any]) -> Floats:
        return np.array(states, np.float64).reshape(len(states), -1)

    def drawn(self, start: Function, count: int, rng: np.random.Generator) -> Floats:
        if not is_jitted(start):
            return self.batch([start(rng) for _ in range(count)])
        states = np.empty((count, np.size(self._like)))
        _compiled(_drawing_loop, start)(states, rng)
        return states

    def state(self, states: Floats, index: int) -> Any:
        return rebuilt(states[index], self._like)

    def numbers(self, states: Floats) -> Floats:
        return states

    def apply(self, function: Function, states: Floats) -> Any:
        """``function`` of each state, which is a number or a tuple or array of them."""
        if function not in self._applied:
            compiled = numba.njit(function) if inspect.isfunction(function) else function
            can_compile = is_jitted(compiled) and _takes(compiled, self._like)
            self._applied[function] = compiled if can_compile else None
        first = function(self.state(states, 0))
        if (compiled := self._applied[function]) is None or isinstance(first, list):
            return [function(self.state(states, row)) for row in range(len(states))]
        rows = np.empty((len(states), np.size(first)))
        _compiled(_applying_loop, compiled)(copy.copy(self._like), states, rows)
        return rows

    def advance(
        self, move: Move, rng: np.random.Generator, stopped: Stopped, reuse: bool
    ) -> tuple[int, int]:
        loop = _compiled(stopping_loop, *self._functions, self.uses_tape)
        return loop(copy.copy(self._like), rng, *move, *stopped)

    def call(self, make_loop: Function, *arguments: Any) -> Any:
        """``make_loop(step, score, returned)(like, *arguments)``, compiled."""
        return _compiled(make_loop, *self._functions[:3])(copy.copy(self._like), *arguments)


class _SignatureError(TypeError):
    pass


def _result_type(function: Function, *argument_types: Any) -> Any:
    """The type that a compiled function returns, found without calling it."""
    cpu_target.target_context.refresh()
    resolve = cpu_target.typing_context.resolve_function_type
    signature = resolve(numba.typeof(function), argument_types, {})
    if signature is None:
        raise _SignatureError(f"{function.__name__} takes no arguments of types {argument_types}")
    return signature.return_type


def _takes(function: Function, state: Any) -> bool:
    try:
        _result_type(function, numba.typeof(state))
    except (*_CANNOT_COMPILE, _SignatureError):
        return False
    return True


def _stable_state(step: Function, like: Any, generator: Any) -> Any:
    """An example state whose type ``step`` keeps: an integer start may move on to fractions."""
    while True:
        wider = widened(like, _result_type(step, numba.typeof(like), generator))
        if numba.typeof(wider) == numba.typeof(like):
            return wider
        like = wider


@functools.lru_cache(maxsize=64)
def _compiled(make_loop: Function, *constants: Any) -> Function:
    return numba.njit(make_loop(*constants), nogil=True, no_cfunc_wrapper=True)


def _drawing_loop(draw: Function) -> Function:
    def draw_all(states: Floats, rng: np.random.Generator) -> None:
        for path in range(len(states)):
            store(states, path, draw(rng))

    return draw_all


def _applying_loop(function: Function) -> Function:
    def apply_to_all(like: Any, states: Floats, rows: Floats) -> None:
        for path in range(len(states)):
            store(rows, path, function(load(states, path, like)))

    return apply_to_all
