"""The logistic potential for any observable of the text, fitted on a pilot."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Step
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.path_sampling.chains import PathProblem
from rareevent.lm.events.path_sampling.logistic import LogisticPotential
from rareevent.lm.events.path_sampling.samples import draw_directly
from rareevent.lm.events.path_sampling.scoring import PathScorer
from rareevent.lm.events.path_sampling.tree import PathTree
from rareevent.lm.observables.base import Observable, ObservableLike
from rareevent.lm.observables.potentials import Potential
from rareevent.lm.observables.runs import check_calls
from rareevent.lm.observables.text_counts import Growths
from rareevent.runtime.run import Run, RunOptions, Seed
from rareevent.stats.histogram import bin_index

_BINS = 8


@dataclass(frozen=True, eq=False)
class LearnedPotential(Potential):
    """A forecast of an observable from the position and the character, word and sentence counts.

    It is the 11-feature logistic model of the observable's bin, with each bin standing for its
    mean. It helps as far as those counts bear on the observable.
    """

    logistic: LogisticPotential
    means: Floats  # of each bin
    work: int  # the tokens that the pilot took, which no later result counts

    @classmethod
    def fit(
        cls,
        model: Model,
        prompt: Prompts,
        observable: ObservableLike,
        *,
        max_tokens: int,
        samples: int = 500,
        rng: Seed = None,
    ) -> Self:
        """Fit on fresh completions, which are apart from any estimate's even under one seed."""
        problem = PathProblem.checked(model, prompt, observable, max_tokens)
        if not problem.observable.from_tokens:
            raise ValueError(f"{problem.observable.name} has its own potential; learn none for it")
        check_calls([problem.observable], samples)
        allowance = as_count("samples", samples, at_least=20) * problem.cost(0)
        with Run(
            "lm.LearnedPotential", {}, RunOptions(np.random.default_rng(rng).spawn(1)[0])
        ) as run:
            outputs = draw_directly(problem, allowance, True, run)
        scores = np.concatenate([output["scores"] for output in outputs])
        edges = np.unique(np.quantile(scores, np.arange(1, _BINS) / _BINS, method="lower"))
        edges = np.nextafter(edges, np.inf)  # so that a rare value parts from a common lower one
        tree, growths = PathTree.join(outputs), Growths.of(model)
        scorer = PathScorer(tree, growths, scores, edges, problem.max_tokens)
        training = scorer.training(np.arange(len(scores)), np.ones(len(scores)))
        cells, size = bin_index(scores, edges), len(edges) + 1
        means = np.bincount(cells, scores, size) / np.bincount(cells, minlength=size).clip(1)
        work = problem.prompt_work + sum(int(output["work"]) for output in outputs)
        return cls(LogisticPotential.fit(training), means, work)

    def values(self, prefixes: Completions, observable: Observable) -> Floats:
        counts, _ = Growths.of(prefixes.model).exact.after(prefixes.tokens)
        odds = self.logistic.odds(prefixes.lengths, counts)
        return odds @ self.means / odds.sum(axis=1)

    def next_values(
        self, step: Step, observable: Observable, max_tokens: int
    ) -> tuple[TokenClasses, Floats]:
        growths, length = Growths.of(step.prefixes.model), step.position + 1
        counts, edges = growths.exact.after(step.prefixes.tokens)
        odds = self.logistic.odds(length, counts)
        factors = self.logistic.factors(length, growths.increments).T
        return growths.classes.choose(edges), (odds * self.means) @ factors / (odds @ factors)

    def describe(self) -> Any:
        return {"name": type(self).__name__, "logistic": self.logistic, "means": self.means}
