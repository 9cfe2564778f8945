"""Commands for language models. Each imports torch only after its arguments are checked."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from rareevent.cli.command import Answer, Answers, count, given
from rareevent.cli.prompt_tables import over_prompts
from rareevent.cli.questions import (
    Asking,
    asking,
    budget_option,
    gather_phrases,
    model_argument,
    named_score,
    phrase_options,
    samples_option,
    score_option,
)

_ignore_case = click.option("--ignore-case", is_flag=True, help="Match upper and lower case alike.")


@click.command("phrase")
@model_argument
@phrase_options
@click.option("--regex", is_flag=True, help="Each phrase is a Python regular expression.")
@_ignore_case
@click.option("--any", "any_of", is_flag=True, help="One result, for any of the phrases.")
@click.option("--at-least", type=count, default="1", help="The number of occurrences.")
@budget_option
@asking
def phrase_probability(
    ask: Asking,
    phrase: tuple[str, ...],
    phrases: Path | None,
    substrings: bool,
    regex: bool,
    ignore_case: bool,
    any_of: bool,
    at_least: int,
    budget: int | None,
) -> Iterator[Answer]:
    """The probability that a model says a phrase, or matches a pattern."""
    listed = gather_phrases(phrase, phrases)
    groups = [listed] if any_of else [[each] for each in listed]
    if regex and at_least > 1:
        raise click.UsageError("--regex asks for one match; write repeats into the pattern.")
    patterns = [_compiled(group, ignore_case) for group in groups if regex]
    from rareevent import lm

    events: list[lm.Observable] = [lm.Pattern(each) for each in patterns] or [
        lm.Count(group, whole_words=not substrings, ignore_case=ignore_case) for group in groups
    ]
    model = ask.load()
    for event in events:
        question = f"P({event.name} >= {at_least})"
        yield from over_prompts(
            ask, question, lm.probability, model, event, at_least, budget=budget
        )


def _compiled(patterns: list[str], ignore_case: bool) -> re.Pattern[str]:
    """One pattern for any of these."""
    try:
        compiled = [re.compile(each, re.IGNORECASE * ignore_case) for each in patterns]
        if len(compiled) == 1:
            return compiled[0]
        if any(re.search(r"\\[1-9]|\(\?\(\d", each) for each in patterns[1:]):
            raise click.UsageError("--any would renumber the groups; name them, as in (?P<x>...).")
        return re.compile("|".join(f"(?:{each})" for each in patterns), re.IGNORECASE * ignore_case)
    except re.error as error:
        raise click.UsageError(f"{error.pattern!r} is not a valid pattern: {error}") from error


@click.command("count")
@model_argument
@phrase_options
@_ignore_case
@samples_option
@asking
def expected_count(
    ask: Asking,
    phrase: tuple[str, ...],
    phrases: Path | None,
    substrings: bool,
    ignore_case: bool,
    samples: int | None,
) -> Answers:
    """The mean number of times that a model says each phrase."""
    listed = gather_phrases(phrase, phrases)
    from rareevent import lm

    each = lm.EachCount(listed, whole_words=not substrings, ignore_case=ignore_case)
    return ask.expectations(ask.load(), each, samples)


@click.command()
@model_argument
@samples_option
@asking
def entropy(ask: Asking, samples: int | None) -> Answers:
    """The entropy of a model's completions, in nats."""
    from rareevent import lm

    return ask.expectations(ask.load(), lm.Entropy(), samples)


@click.command()
@model_argument
@click.argument("reference")
@samples_option
@asking
def kl(ask: Asking, reference: str, samples: int | None) -> Answers:
    """The KL divergence of MODEL's completions from REFERENCE's, in nats.

    Temperature and truncation apply to both.
    """
    from rareevent import lm

    return ask.expectations(ask.load(), lm.KL(ask.load(reference)), samples)


@click.command()
@model_argument
@click.option("--threshold", type=float, default=4.0, help="Detected means z >= this.")
@click.option("--green-share", type=float, default=0.25)
@click.option("--bias", type=float, default=2.0, help="Added to the green tokens' logits.")
@click.option("--key", type=int, help="Default: that of transformers.")
@click.option("--skip-first", is_flag=True, help="Leave the first token out of z.")
@click.option("--ignore-repeats", is_flag=True, help="Score each pair of tokens once.")
@budget_option
@asking
def watermark(
    ask: Asking,
    threshold: float,
    skip_first: bool,
    ignore_repeats: bool,
    budget: int | None,
    **scheme: float | None,
) -> Iterator[Answer]:
    """A green-list watermark's detection and false-positive rates."""
    from rareevent import lm

    mark = lm.Watermark(**given(**scheme))
    score = lm.WatermarkScore(mark, skip_first=skip_first, ignore_repeats=ignore_repeats)
    model = ask.load()
    for rate, law in {"detection": model.with_law(bias=mark), "false positive": model}.items():
        question = f"{rate} rate at z >= {threshold:g}"
        yield from over_prompts(ask, question, lm.probability, law, score, threshold, budget=budget)


@click.command()
@model_argument
@score_option
@click.option("--threshold", type=float, required=True)
@click.option("--lower", is_flag=True, help="Ask for score <= threshold instead.")
@budget_option
@asking
def tail(
    ask: Asking, score: str, threshold: float, lower: bool, budget: int | None
) -> Iterator[Answer]:
    """The probability that a score of a model's text reaches a threshold."""
    observable = named_score(score)
    from rareevent import lm

    question = f"P({score} {'<=' if lower else '>='} {threshold:g})"
    options: dict[str, Any] = {"budget": budget, "tail": "lower" if lower else "upper"}
    return over_prompts(ask, question, lm.probability, ask.load(), observable, threshold, **options)


@click.command()
@model_argument
@score_option
@click.option("--range", "ends", type=(float, float), required=True, metavar="LOW HIGH")
@click.option("--bins", type=count, default="20", help="The number of equal bins in that range.")
@budget_option
@asking
def histogram(
    ask: Asking, score: str, ends: tuple[float, float], bins: int, budget: int | None
) -> Iterator[Answer]:
    """The histogram of a score of a model's text, far into its tails."""
    observable = named_score(score)
    import numpy as np

    from rareevent import lm

    edges = np.linspace(*ends, bins + 1)
    return over_prompts(ask, score, lm.histogram, ask.load(), observable, edges, budget=budget)


COMMANDS = [phrase_probability, expected_count, entropy, kl, watermark, tail, histogram]
