"""The stages of one run, and the token budget that they share."""

import numpy as np

from rareevent.lm.events.guided.axis import Axis
from rareevent.lm.events.guided.goals import Goal
from rareevent.lm.events.guided.pilot import Pilot
from rareevent.lm.events.guided.probing import choose_moves
from rareevent.lm.events.guided.problem import GuidedProblem
from rareevent.lm.events.guided.running import RunningScore
from rareevent.lm.events.guided.stages import Stage
from rareevent.lm.events.guided.survey import Survey
from rareevent.runtime.run import Run

# With fewer completions than this in the budget, nothing can be learned.
_FEWEST_FOR_ISLANDS = 64
_SURVEY_PART, _SURVEY_SIZES = 0.03, (12, 256)


class Campaign:
    """Takes the survey at once, then the pilot and the final stage on request."""

    def __init__(self, problem: GuidedProblem, budget: int, run: Run, spent: int = 0) -> None:
        self.problem, self._run = problem, run
        self._passes = problem.passes + problem.adviser_passes
        self.work = spent + self._passes * problem.start.prompt_work
        self._budget = budget
        if self._affordable() < 2:
            raise ValueError(
                f"a budget of {budget:,} tokens cannot pay for the prompt and two completions; "
                f"it must be at least {self.work + 2 * problem.completion_work:,}"
            )
        count = self._affordable()
        self.can_learn = (
            budget - self.work >= _FEWEST_FOR_ISLANDS * self._passes * problem.max_tokens
        )
        if self.can_learn:
            count = int(np.clip(_SURVEY_PART * count, *_SURVEY_SIZES))
        self.survey = self._sample_plainly(count)

    def pilot(self, axis: Axis) -> Pilot:
        problem = self.problem.timed(self.survey.tokens, self._run)
        running = RunningScore.fit(problem, axis, self.survey)
        moves, running = choose_moves(running, self.survey, self._budget)
        return Pilot(running, moves, self.survey, self._budget - self.work, self._run)

    def finish_guided(self, pilot: Pilot, goal: Goal) -> Stage:
        self.work += pilot.work
        final = Stage.run(pilot.final_guide(goal), self._budget - self.work, self._run)
        self.work += final.work
        return final

    def finish_plainly(self, pilot: Pilot) -> Survey:
        self.work += pilot.work
        return self._sample_plainly(self._affordable())

    def _affordable(self) -> int:
        return (self._budget - self.work) // self.problem.completion_work

    def _sample_plainly(self, count: int) -> Survey:
        survey = Survey.take(self.problem, count, self._run)
        self.work += survey.work
        return survey
