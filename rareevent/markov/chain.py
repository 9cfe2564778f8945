"""A user's Markov chain, stopped at its target and return sets, run compiled or as plain Python."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.registry import cpu_target
from numba.extending import is_jitted
from numpy.typing import NDArray

from rareevent.arguments import as_number, check_callable
from rareevent.arrays import Floats, Ints
from rareevent.markov.states import as_row, load, store, widened

# A path that has reached neither set is in the cemetery, if it is taken no further.
CEMETERY, HIT, RETURN = 0, 1, 2

Function = Callable[..., Any]
Outcomes = NDArray[np.int8]


class Stopped(NamedTuple):
    """Where a batch of paths stopped."""

    states: Floats  # (paths, dimension)
    scores: Floats
    outcomes: Outcomes
    steps: Ints


class Chain:
    """A one-step simulator with its start, score and return set.

    A batch of states is a float array with one row for each. If ``step`` is compiled with Numba,
    plain ``score`` and ``returned`` functions are compiled too where Numba can; otherwise the same
    loops run as plain Python. ``start`` is a state, or a function ``start(rng)`` that draws one.
    """

    def __init__(
        self,
        step: Function,
        start: Any,
        score: Function,
        threshold: float,
        returned: Function | None = None,
    ) -> None:
        self.can_return = returned is not None
        self._functions = step, score, _never if returned is None else returned
        for name, function in zip(("step", "score", "returned"), self._functions, strict=True):
            check_callable(name, function)
        self.threshold = as_number("threshold", threshold)
        self.settings = {
            "step": step,
            "start": start,
            "score": score,
            "threshold": threshold,
            "returned": returned,
        }
        self._draw = start if callable(start) else None
        example = start(np.random.default_rng(0)) if callable(start) else start
        self._start = as_row(example)
        self.dimension = len(self._start)
        is_array = isinstance(example, np.ndarray)
        self._like = example[()] if is_array and example.ndim == 0 else copy.copy(example)
        self.compiled = is_jitted(step) and self._compile()

    @property
    def random_start(self) -> bool:
        return self._draw is not None

    @property
    def slow_start(self) -> bool:
        """Whether a draw of the start costs far more than a step."""
        return self.compiled and self.random_start and not is_jitted(self._draw)

    @property
    def prefer(self) -> Literal["threads"] | None:
        """The kind of worker that suits this chain: compiled loops release the GIL."""
        return "threads" if self.compiled else None

    def starts(self, count: int, rng: np.random.Generator) -> Floats:
        """``count`` initial states. Drawing them simulates no transition."""
        states = np.tile(self._start, (count, 1))
        if self._draw is not None:
            draw_all = _compiled_loop if is_jitted(self._draw) else _plain_loop
            draw_all(_drawing_loop, self._draw)(states, rng)
        return states

    def advance(
        self,
        states: Floats,
        max_steps: int,
        rng: np.random.Generator,
        threshold: float | None = None,
    ) -> Stopped:
        """Run paths that have not yet stopped for up to ``max_steps`` more transitions each.

        The given states are tested against the two sets only when ``max_steps`` is 0. A state in
        both sets is a hit. ``threshold`` replaces the chain's own.
        """
        count = len(states)
        stopped = Stopped(
            np.empty(states.shape),
            np.empty(count),
            np.empty(count, np.int8),
            np.empty(count, np.int64),
        )
        level = self.threshold if threshold is None else float(threshold)
        failed = self.call(_stopping_loop, states, int(max_steps), level, rng, *stopped)
        if failed >= 0:
            raise self.nan_score(stopped.states[failed])
        return stopped

    def run(self, count: int, max_steps: int, rng: np.random.Generator) -> Stopped:
        """``count`` draws from the stopped kernel. A hit at the start takes no transition."""
        stopped = self.advance(self.starts(count, rng), 0, rng)
        live = stopped.outcomes == CEMETERY
        moved = self.advance(stopped.states[live], max_steps, rng)
        stopped.states[live], stopped.scores[live] = moved.states, moved.scores
        stopped.outcomes[live], stopped.steps[live] = moved.outcomes, moved.steps
        return stopped

    def call(self, make_loop: Function, *arguments: Any) -> Any:
        """``make_loop(step, score, returned)(example_state, *arguments)``, compiled if able."""
        build = _compiled_loop if self.compiled else _plain_loop
        return build(make_loop, *self._functions)(copy.copy(self._like), *arguments)

    def nan_score(self, row: Floats) -> ValueError:
        """The error for a state whose score is NaN."""
        state = load(row[None], 0, self._like)
        return ValueError(f"score is NaN at the state {state}; check step and score there")

    def _compile(self) -> bool:
        """Switch to compiled functions and a state type that ``step`` keeps, if there are such."""
        if not all(is_jitted(each) or inspect.isfunction(each) for each in self._functions):
            return False
        step, score, returned = (
            _compiled_never if each is _never else each if is_jitted(each) else numba.njit(each)
            for each in self._functions
        )
        like = _stable_state(
            step, np.array(self._like) if isinstance(self._like, list) else self._like
        )
        self._like = like
        for given, compiled in zip(self._functions[1:], (score, returned), strict=True):
            try:
                _result_type(compiled, numba.typeof(like))
            except (NumbaError, UnsupportedBytecodeError):
                if is_jitted(given):
                    raise
                return False
        self._functions = step, score, returned
        return True


def _never(_: Any) -> bool:
    return False


_compiled_never = numba.njit(_never)


def _result_type(function: Function, *argument_types: Any) -> Any:
    """The type that a compiled function returns, found without calling it."""
    cpu_target.target_context.refresh()
    resolve = cpu_target.typing_context.resolve_function_type
    signature = resolve(numba.typeof(function), argument_types, {})
    if signature is None:
        raise TypeError(f"{function.__name__} does not take arguments of types {argument_types}")
    return signature.return_type


def _stable_state(step: Function, like: Any) -> Any:
    """An example state whose type ``step`` keeps: an integer start may move on to fractions."""
    generator = numba.typeof(np.random.default_rng(0))
    while True:
        try:
            wider = widened(like, _result_type(step, numba.typeof(like), generator))
        except NumbaError:
            if not (isinstance(like, np.ndarray) and like.dtype.kind != "f"):
                raise
            wider = like.astype(np.float64)
        if numba.typeof(wider) == numba.typeof(like):
            return wider
        like = wider


def _plain_loop(make_loop: Function, *functions: Function) -> Function:
    return make_loop(*functions)


@functools.lru_cache(maxsize=64)
def _compiled_loop(make_loop: Function, *functions: Function) -> Function:
    return numba.njit(make_loop(*functions), nogil=True, no_cfunc_wrapper=True)


def _drawing_loop(draw: Function) -> Function:
    def draw_all(states: Floats, rng: np.random.Generator) -> None:
        for path in range(len(states)):
            store(states, path, draw(rng))

    return draw_all


def _stopping_loop(step: Function, score: Function, returned: Function) -> Function:
    def run_until_stopped(
        like: Any,
        origins: Floats,
        max_steps: int,
        threshold: float,
        rng: np.random.Generator,
        states: Floats,
        scores: Floats,
        outcomes: Outcomes,
        steps: Ints,
    ) -> int:
        """Fill the four outputs. Returns the first path with a NaN score, or -1."""
        for path in range(len(origins)):
            state = load(origins, path, like)
            taken = 0
            while True:
                if taken < max_steps:
                    state = step(state, rng)
                    taken += 1
                value = score(state)
                outcome = HIT if value >= threshold else RETURN if returned(state) else CEMETERY
                if outcome != CEMETERY or taken == max_steps or value != value:
                    break
            store(states, path, state)
            scores[path] = value
            outcomes[path] = outcome
            steps[path] = taken
            if value != value:
                return path
        return -1

    return run_until_stopped
