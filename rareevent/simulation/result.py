"""The result of ``simulation_probability``."""

import math
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.randomness.generator import ScoreGenerator
from rareevent.simulation.program import Simulate, score_of
from rareevent.simulation.streams import Recording
from rareevent.stats.exceedance_estimate import ExceedanceEstimate
from rareevent.stats.result import Result

_SUMMARY_ROWS = 5


@dataclass(frozen=True, kw_only=True)
class SourceLine(Result, tag="SourceLine"):
    """A call in the user's code that draws, and how its draws differ in the event."""

    file: str
    line: int
    code: str
    called_from: str  # "file:line", if the user's own code called the function that draws
    share: float  # of all that is unusual about the draws, as a divergence from their own law
    direction: str  # "high", "low" or "mixed"

    def __str__(self) -> str:
        caller = f" (from {PurePath(self.called_from).name})" if self.called_from else ""
        place = f"{PurePath(self.file).name}:{self.line}{caller}"
        return f"{self.share:6.1%}  {self.direction:5}  {place}  {self.code}".rstrip()


@dataclass(frozen=True, kw_only=True)
class FailingRun(Result, tag="FailingRun"):
    """A typical run in the event."""

    score: float
    draws: Floats  # the normal score behind each draw, in the order in which they were made

    def rng(self) -> np.random.Generator:
        """A new generator that makes this run's draws again, for one run of the simulator."""
        return ScoreGenerator(Recording(self.draws), np.random.PCG64(0))


@dataclass(frozen=True, kw_only=True, repr=False)
class SimulationEstimate(ExceedanceEstimate, tag="SimulationEstimate"):
    """An event's probability, the lines of code that it leans on, and some runs that reach it.

    ``repeatable`` is false if the simulator has randomness besides its generator.
    """

    lines: tuple[SourceLine, ...]
    failing_runs: tuple[FailingRun, ...]
    repeatable: bool

    def replay(self, simulate: Simulate, index: int = 0) -> float:
        """Run ``simulate`` on the draws of one of the ``failing_runs``, and give its score.

        The code may have changed, as by added prints, as long as it draws in the same order.
        """
        if not self.failing_runs:
            outside = "the simulator has randomness of its own, besides its generator"
            cause = "none that reached the event was kept" if self.repeatable else outside
            raise ValueError(f"there is no run to replay: {cause}")
        index = as_count("index", index, at_least=0, at_most=len(self.failing_runs) - 1)
        output = simulate(self.failing_runs[index].rng())
        return self._sign * score_of(output, self._sign, lambda _: None, math.inf)

    def details(self) -> str:
        lines = [f"  {each}" for each in self.lines[:_SUMMARY_ROWS] if each.share]
        heading = ["the event leans on these draws:"] * bool(lines)
        return "\n".join([super().details(), *heading, *lines])
