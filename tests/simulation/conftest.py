from contextlib import ExitStack

import numpy as np
import pytest

from rareevent.runtime.run import Run, RunOptions
from rareevent.simulation.problem import SimulationProblem
from rareevent.simulation.program import Program
from rareevent.simulation.runner import Runner
from rareevent.simulation.survey import survey


@pytest.fixture
def pose():
    """Poses a simulator on the layout that a survey gives it."""
    with ExitStack() as runs:

        def posed(simulate, threshold):
            run = runs.enter_context(Run("test", {}, RunOptions(0, progress=False)))
            runner = Runner(Program(simulate, 1.0, threshold, "raise", 10_000), run)
            return SimulationProblem(runner, survey(runner, 5_000, np.random.default_rng(0)), 1)

        yield posed
