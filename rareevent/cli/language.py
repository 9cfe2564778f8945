"""Commands for language models. Each imports torch only after its arguments are checked."""

from pathlib import Path

import click

from rareevent.cli.command import Answers, count, given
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


@click.command("phrase")
@model_argument
@phrase_options
@click.option("--any", "any_of", is_flag=True, help="One result, for any of the phrases.")
@click.option("--at-least", type=count, default="1", help="The number of occurrences.")
@budget_option
@asking
def phrase_probability(
    ask: Asking,
    phrase: tuple[str, ...],
    phrases: Path | None,
    substrings: bool,
    any_of: bool,
    at_least: int,
    budget: int | None,
) -> Answers:
    """The probability that a model says a phrase."""
    listed = gather_phrases(phrase, phrases)
    from rareevent import lm

    groups = [listed] if any_of else [[each] for each in listed]
    counts = [lm.Count(group, whole_words=not substrings) for group in groups]
    model = ask.load()
    answers: Answers = {}
    for counted in counts:
        question = f"P({counted.name} >= {at_least})"
        answers |= ask.each_prompt(
            question, lm.probability, model, counted, at_least, budget=budget
        )
    return answers


@click.command("count")
@model_argument
@phrase_options
@samples_option
@asking
def expected_count(
    ask: Asking,
    phrase: tuple[str, ...],
    phrases: Path | None,
    substrings: bool,
    samples: int | None,
) -> Answers:
    """The mean number of times that a model says each phrase."""
    listed = gather_phrases(phrase, phrases)
    from rareevent import lm

    each = lm.EachCount(listed, whole_words=not substrings)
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
) -> Answers:
    """A green-list watermark's detection and false-positive rates."""
    from rareevent import lm

    mark = lm.Watermark(**given(**scheme))
    score = lm.WatermarkScore(mark, skip_first=skip_first, ignore_repeats=ignore_repeats)
    model = ask.load()
    answers: Answers = {}
    for rate, law in {"detection": model.with_law(bias=mark), "false positive": model}.items():
        question = f"{rate} rate at z >= {threshold:g}"
        answers |= ask.each_prompt(question, lm.probability, law, score, threshold, budget=budget)
    return answers


@click.command()
@model_argument
@score_option
@click.option("--threshold", type=float, required=True)
@click.option("--lower", is_flag=True, help="Ask for score <= threshold instead.")
@budget_option
@asking
def tail(ask: Asking, score: str, threshold: float, lower: bool, budget: int | None) -> Answers:
    """The probability that a score of a model's text reaches a threshold."""
    observable = named_score(score)
    from rareevent import lm

    question = f"P({score} {'<=' if lower else '>='} {threshold:g})"
    options = {"budget": budget, "tail": "lower" if lower else "upper"}
    return ask.each_prompt(question, lm.probability, ask.load(), observable, threshold, **options)


@click.command()
@model_argument
@score_option
@click.option("--range", "ends", type=(float, float), required=True, metavar="LOW HIGH")
@click.option("--bins", type=count, default="20", help="The number of equal bins in that range.")
@budget_option
@asking
def histogram(
    ask: Asking, score: str, ends: tuple[float, float], bins: int, budget: int | None
) -> Answers:
    """The histogram of a score of a model's text, far into its tails."""
    observable = named_score(score)
    import numpy as np

    from rareevent import lm

    edges = np.linspace(*ends, bins + 1)
    return ask.each_prompt(score, lm.histogram, ask.load(), observable, edges, budget=budget)


COMMANDS = [phrase_probability, expected_count, entropy, kl, watermark, tail, histogram]
