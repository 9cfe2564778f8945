"""What ``probability`` and ``histogram`` return for a list of prompts."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

from rareevent.arguments import as_count
from rareevent.lm.events.prompt_sets import Rounds
from rareevent.lm.events.result import Example
from rareevent.stats.estimate import Estimate
from rareevent.stats.histogram import Histogram
from rareevent.stats.means import at_least_once
from rareevent.stats.provenance import Provenance

_WORST = 10
_SHOWN = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class PromptProbability(Estimate, tag="PromptProbability"):
    """The probability for one prompt of a list, at ``index``."""

    index: int
    prompt: Any
    examples: tuple[Example, ...] = ()

    def details(self) -> str:
        shown = (f"  {example.weight:6.0%}  {example.text!r}" for example in self.examples[:2])
        return "\n".join([f"prompt {self.index}, {self.prompt!r:.70}: {self}", *shown])


@dataclass(frozen=True, kw_only=True, repr=False)
class PromptSetProbability(Estimate, tag="PromptSetProbability"):
    """The probability for a prompt picked at random from a list.

    Its own interval treats the list as a sample of prompts. ``these_prompts`` is the same rate
    with the narrower interval that holds for exactly this list.
    """

    these_prompts: Estimate
    per_prompt: tuple[PromptProbability, ...]
    # The ten that the earlier rounds ranked highest, with figures from the last round alone.
    worst: tuple[PromptProbability, ...]

    @classmethod
    def of(cls, rounds: Rounds[Estimate], provenance: Provenance) -> Self:
        parts, prompts = rounds.parts(0), provenance.settings["prompt"]

        def described(index: int, estimate: Estimate) -> PromptProbability:
            own = replace(provenance, settings=provenance.settings | {"prompt": prompts[index]})
            return PromptProbability(
                **replace(estimate, provenance=own).estimate_fields(),
                index=index,
                prompt=prompts[index],
                examples=_examples(parts[index], rounds),
            )

        screened = rounds.so_far(0, max(len(rounds.answers) - 1, 1))
        ranked = sorted(range(len(parts)), key=lambda index: -screened[index].log_value)
        across, within = rounds.overall(0)
        return cls(
            **across.estimate_fields(),
            these_prompts=replace(within, provenance=provenance.of_reading("these_prompts")),
            per_prompt=tuple(described(*pair) for pair in enumerate(rounds.per_prompt(0))),
            worst=tuple(described(index, parts[index][-1]) for index in ranked[:_WORST]),
        )

    def in_queries(self, count: int, *, these_prompts: bool = False) -> Estimate:
        """The chance of at least one hit in ``count`` queries, each on a prompt picked afresh."""
        rate = self.these_prompts if these_prompts else self
        return at_least_once(rate, as_count("count", count))

    def details(self) -> str:
        lines = [str(self), f"For these {len(self.per_prompt):,} prompts: {self.these_prompts}"]
        lines.append("The worst, measured apart from the draws that picked them:")
        return "\n".join([*lines, *(each.details() for each in self.worst[:_SHOWN])])


@dataclass(frozen=True, kw_only=True, repr=False)
class PromptSetHistogram(Histogram, tag="PromptSetHistogram"):
    """The law of a score for a prompt picked at random; see ``PromptSetProbability``."""

    these_prompts: Histogram
    per_prompt: tuple[Histogram, ...]


def _examples(parts: list[Estimate], rounds: Rounds[Estimate]) -> tuple[Example, ...]:
    """From all of a prompt's rounds, each by its part in the estimate."""
    largest = max(part.log_value for part in parts)
    weights: Counter[tuple[str, float]] = Counter()
    for part, weight in zip(parts, rounds.weights, strict=True):
        if part.scaled_value and getattr(part, "complement", None) is None:
            for example in getattr(part, "examples", ()):
                share = weight * math.exp(part.log_value - largest)
                weights[example.text, example.score] += share * example.weight
    total = weights.total()
    return tuple(
        Example(text=text, score=score, weight=float(weight / total))
        for (text, score), weight in weights.most_common()
    )
