"""Knowing a chain by what it does, and refusing one that does not do the same thing twice."""

import copy
import inspect
import pickle
import random
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.chain import MOST_TAPED_DRAWS, Chain
from rareevent.markov.steppers.loop import CEMETERY, RETURN, States
from rareevent.runtime.run import Run
from rareevent.stats.provenance import agree

# What a step may raise at a draw far out in a tail, or at a state that only such draws reach.
OUT_OF_RANGE = (ArithmeticError, ValueError, LookupError, AssertionError)

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_BLOCK_PATHS, _STEPS, _MOST_BLOCKS = 4, 4, 16
_RAREST_DRAW = 1e-8
_REMEDY = (
    "Paths are copied and resumed, so all that the chain remembers must be in its state, and every "
    "random number must come from the rng that is passed in, as in rng.normal() or "
    "scipy.stats.norm.rvs(random_state=rng)"
)

Readings = dict[str, Floats]


class Identity:
    """The chain's functions at fixed draws, many far in the tails, where rare rates show.

    The draws do not depend on the seed, and a larger ``budget`` only adds to them.
    """

    def __init__(self, chain: Chain, budget: int) -> None:
        self._chain = chain
        self._blocks = int(np.clip(budget // 5_000, 1, _MOST_BLOCKS))
        if not chain.is_fully_taped:
            self._blocks = 1  # its other draws would depend on the number of paths
        self.work = chain.work  # all the transitions spent on getting to know the chain
        _refuse_generators_in(chain.starts(1, np.random.default_rng(0)))
        watched = _other_generators(chain)
        before = {name: _state_of(each) for name, each in watched.items()}
        self._readings = self._read()
        for name, generator in watched.items():
            if _state_of(generator) != before[name]:
                raise ValueError(f"the chain draws from {name}. {_REMEDY}")
        self.confirm()
        # What one more confirmation makes it. Trials' confirmations are in no budget.
        self.allowance = self.work + (self.work - chain.work) // 2

    def confirm(self) -> None:
        """Refuse the chain unless it still gives what it gave at first."""
        for name, values in self._read().items():
            _refuse_unless_same(name, self._readings[name], values)

    def record(self, run: Run) -> None:
        for name, values in self._readings.items():
            if self._chain.settings[name] is not None and len(values):
                run.identify(name, ("", values.tolist()))

    def _read(self) -> Readings:
        try:
            return self._follow(self._blocks)
        except OUT_OF_RANGE:
            if self._blocks == 1:
                raise
            self._blocks = 1
            return self._follow(1)

    def _follow(self, blocks: int) -> Readings:
        """A few steps of each path, path by path. The first block has ordinary draws."""
        chain, rng, paths = self._chain, np.random.default_rng(0), blocks * _BLOCK_PATHS
        shape = _MOST_BLOCKS * _BLOCK_PATHS, _STEPS, min(chain.draws, MOST_TAPED_DRAWS)
        tapes, tails = rng.random(shape), 0.5 * _RAREST_DRAW ** (rng.random(shape) ** 2)
        tapes[_BLOCK_PATHS:] = np.where(tapes < 0.5, tails, 1 - tails)[_BLOCK_PATHS:]
        starts = chain.starts(_BLOCK_PATHS, rng)
        rows = np.arange(paths)
        stopped = chain.advance(starts, 0, rng, parents=rows % _BLOCK_PATHS).stopped
        seen = np.zeros((4, paths, _STEPS + 1))
        for step in range(_STEPS + 1):
            digests = _digest(chain, stopped.states)
            seen[:, rows, step] = digests, stopped.times, stopped.scores, stopped.outcomes == RETURN
            live = np.flatnonzero(stopped.outcomes == CEMETERY)
            if not len(live) or step in (_STEPS, chain.max_steps):
                break
            rows, self.work = rows[live], self.work + len(live)
            stopped = chain.advance(
                stopped.states, 1, rng, parents=live, tape=tapes[rows, step]
            ).stopped
        readings = dict(
            zip(("step", "clock", "score", "returned"), seen.reshape(4, -1), strict=True)
        )
        return readings | {"start": _digest(chain, starts)}


def repeat_steps(chain: Chain, states: States, rng: np.random.Generator) -> bool:
    """Step twice from each state on the same draws, and refuse the chain if the ends differ.

    Returns whether it drew in any way that a tape cannot reach.
    """
    tape = rng.random((len(states), MOST_TAPED_DRAWS * chain.uses_tape))
    readers = [copy.deepcopy(rng) for _ in range(2)]
    first, second = (chain.advance(states, 1, each, tape=tape).stopped for each in readers)
    _refuse_unless_same("step", _digest(chain, first.states), _digest(chain, second.states))
    _refuse_unless_same("score", first.scores, second.scores)
    return readers[0].bit_generator.state != rng.bit_generator.state


def _digest(chain: Chain, states: States) -> Floats:
    """One number for each state."""
    factors = np.sqrt(np.arange(chain.size) + 2.1)
    return np.nan_to_num(chain.numbers(states), nan=0.0, posinf=1.0, neginf=-1.0) @ factors


def _refuse_unless_same(name: str, first: Floats, second: Floats) -> None:
    if first.shape != second.shape or not agree(first, second).all():
        raise ValueError(
            f"{name} gave two different results from the same state and the same random numbers. "
            f"{_REMEDY}"
        )


def _refuse_generators_in(states: States) -> None:
    if states.dtype.hasobject:
        parts: dict[int, Any] = {}
        copy.deepcopy(states[0], parts)
        if any(isinstance(part, _GENERATORS) for part in parts.values()):
            raise ValueError(
                f"the state holds a random generator, so its copies would move alike. {_REMEDY}"
            )


def _other_generators(chain: Chain) -> dict[str, Any]:
    """The global generators, and those that the chain's functions name or hold."""
    found: dict[str, Any] = {"np.random": np.random, "the random module": random}
    for function in (*chain.functions, chain.settings["start"]):
        named = dict(getattr(getattr(function, "__self__", function), "__dict__", {}))
        if inspect.isfunction(function) or inspect.ismethod(function):
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            named |= {
                name: getattr(function, "__globals__", {}).get(name)
                for name in function.__code__.co_names
            }
            named |= {name: _contents(cell) for name, cell in cells}
        found |= {
            f"its own generator, `{name}`": value
            for name, value in named.items()
            if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
        }
    return found


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _state_of(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    read = getattr(generator, "get_state", None) or generator.getstate
    return pickle.dumps(read())
