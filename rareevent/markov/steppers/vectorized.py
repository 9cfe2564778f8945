"""Steps that advance a whole batch: a NumPy array or torch tensor, with paths on its first axis."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rareevent.arrays import Floats
from rareevent.markov.steppers.integers import FractionError, guarded
from rareevent.markov.steppers.loop import (
    CEMETERY,
    HIT,
    LATE,
    PEAK,
    RETURN,
    SPOT_SCORE,
    SPOT_TIME,
    TIME,
    Function,
    Functions,
    Move,
    States,
    Stopped,
)
from rareevent.randomness.generator import ScoreGenerator
from rareevent.randomness.tape import BatchTape, Site

_TRIAL_SIZES = (7, 17, 43, 11, 13, 19)


class SharedDrawError(ValueError):
    pass


class VectorizedStepper:
    """Between moves the states rest in a NumPy array, also if the step works on tensors."""

    def __init__(self, functions: Functions, example: Any, uses_tape: bool) -> None:
        self._functions, self.uses_tape = functions, uses_tape
        self._device = example.device if _is_tensor(example) else None
        self._dtype = on_host(example).dtype
        self._trusted: frozenset[Site] = frozenset()
        if self._dtype.kind not in "biuf":
            raise TypeError(
                f"with vectorized=True, a state must be an array of numbers: {example!r}"
            )

    def find_draws(self, start: States) -> int:
        """Learn which of the step's draws are one for each path. Returns the transitions spent."""
        rng = np.random.default_rng(0)
        source = BatchTape(np.empty((0, 0)), rng, frozenset())
        sizes = [size for size in _TRIAL_SIZES if size not in start.shape][:3]
        totals: list[Counter[Site]] = []
        irregular = set()
        for size in sizes:
            source.wind(np.arange(size), 0, 0)
            with self._seeded(rng):
                batch = self._given(start[np.zeros(size, np.int64)])
                self._functions.step(batch, ScoreGenerator(source, rng.bit_generator))
            totals.append(Counter())
            for site, shape in source.calls:
                totals[-1][site] += math.prod(shape)
                irregular |= {site} if shape.count(size) != 1 else set()
        if any(
            count and all(each[site] == count for each in totals)
            for site, count in totals[0].items()
        ):
            raise SharedDrawError(
                "with vectorized=True, step must draw for each path, as in "
                "rng.normal(size=x.shape); one of its draws is shared by the whole batch"
            )
        self._trusted = frozenset(totals[0]).intersection(*totals) - irregular
        return sum(sizes)

    def batch(self, states: list[Any]) -> States:
        return np.array([on_host(state) for state in states], self._dtype)

    def drawn(self, start: Function, count: int, rng: np.random.Generator) -> States:
        with self._seeded(rng):
            return self.batch([start(rng) for _ in range(count)])

    def state(self, states: States, index: int) -> Any:
        return states[index]

    def numbers(self, states: States) -> Floats:
        return states.reshape(len(states), states[:1].size).astype(np.float64, copy=False)

    def apply(self, function: Function, states: States) -> Any:
        return on_host(function(self._given(states)))

    def _given(self, states: States) -> Any:
        """The batch as the user's functions take it."""
        if self._device is None:
            return guarded(states)
        import torch

        return torch.from_numpy(states).to(self._device)

    def advance(
        self, move: Move, rng: np.random.Generator, stopped: Stopped, reuse: bool
    ) -> tuple[int, int]:
        step, score, returned, clock = self._functions
        source = BatchTape(move.tape, rng, self._trusted)
        reader = ScoreGenerator(source, rng.bit_generator) if move.draws else rng
        batch, rows = self._given(move.origins[move.parents]), np.arange(len(move.parents))
        marks, is_marked = stopped.marks, stopped.marks.shape[1] > PEAK
        marks[:, PEAK:] = -np.inf
        taken = most_draws = 0
        with self._seeded(rng):
            values = read("score", score, batch) if is_marked else np.empty(0)
            times = read("clock", clock, batch) if clock else np.zeros(len(rows))
            while len(rows):
                if taken < move.steps:
                    source.wind(rows, taken * move.draws, move.draws)
                    batch = self._checked(step(batch, reader), batch)
                    most_draws = max(most_draws, source.position - taken * move.draws)
                    taken += 1
                before = values, times
                values = read("score", score, batch)
                times = read("clock", clock, batch) if clock else times[: len(rows)]
                ended = (values >= move.threshold) | np.isnan(values)
                lost = read("returned", returned, batch) != 0 if returned else np.zeros_like(ended)
                ended |= lost | ~(times <= move.deadline) if clock else lost
                if is_marked:
                    marks[rows, PEAK] = np.maximum(marks[rows, PEAK], values)
                    picked = (rows + move.spot) % max(move.steps, 1) == taken - 1
                    marks[rows[picked], SPOT_SCORE] = before[0][picked]
                    marks[rows[picked], SPOT_TIME] = (times - before[1])[picked]
                if taken < move.steps and not ended.any():
                    continue
                done = np.flatnonzero(ended) if taken < move.steps else slice(None)
                paths, late = rows[done], times[done] > move.deadline
                stopped.states[paths], stopped.steps[paths] = on_host(batch[done]), taken
                stopped.scores[paths] = np.where(late, -np.inf, values[done])
                outcomes = np.where(
                    values[done] >= move.threshold, HIT, RETURN * lost[done] + CEMETERY
                )
                stopped.outcomes[paths] = np.where(late, LATE, outcomes)
                marks[paths, : TIME + 1] = times[done, None]
                if (failed := np.isnan(stopped.scores[paths]) | np.isnan(times[done])).any():
                    return int(paths[failed.argmax()]), most_draws
                going = np.flatnonzero(~ended & (taken < move.steps))
                batch, rows, values, times = batch[going], rows[going], values[going], times[going]
        return -1, most_draws

    def _checked(self, batch: Any, before: Any) -> Any:
        if getattr(batch, "shape", None) != before.shape:
            found = getattr(batch, "shape", type(batch).__name__)
            raise ValueError(f"step must return a batch of shape {before.shape}, got {found}")
        if self._dtype.kind != "f" and batch.dtype != before.dtype:
            numbers = on_host(batch)
            if (numbers.astype(self._dtype) != numbers).any():
                raise FractionError
        return batch

    @contextmanager
    def _seeded(self, rng: np.random.Generator) -> Iterator[None]:
        """Let a step on tensors use torch's own random functions, and leave their state alone."""
        if self._device is None:
            yield
            return
        import torch

        devices = [] if self._device.type == "cpu" else [self._device]
        kind = self._device.type if devices else "cuda"
        with torch.random.fork_rng(devices, device_type=kind), torch.no_grad():
            seed = int(rng.integers(2**63))
            (torch.manual_seed if devices else torch.default_generator.manual_seed)(seed)
            yield


def read(name: str, function: Function, batch: Any) -> Floats:
    """One number for each state of the batch, in an array of its own."""
    values = np.array(on_host(function(batch)), np.float64)
    if values.size != len(batch):
        raise ValueError(
            f"with vectorized=True, {name} must return one value for each of the {len(batch)} "
            f"states on the batch's first axis, got shape {values.shape}"
        )
    return values.ravel()


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def on_host(value: Any) -> States:
    return value.numpy(force=True) if _is_tensor(value) else np.asarray(value)
