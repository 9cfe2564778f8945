"""Commands for a Markov chain in the user's Python file."""

from pathlib import Path
from typing import Any

import click

import rareevent
from rareevent.cli.command import EXISTING_FILE, Answers, Runs, count, estimating, with_options
from rareevent.cli.files import Script

_chain_options = with_options(
    click.argument("file", type=EXISTING_FILE),
    click.option("--threshold", type=float, help="The level that the score must reach."),
    click.option("--budget", type=count, help="The most transitions to simulate."),
)


def _answer(estimator: Any, runs: Runs, file: Path, *names: str, **overrides: Any) -> Answers:
    script, threshold = Script(file), overrides.pop("threshold")
    step, start, score = map(script.required, ("step", "start", "score"))
    threshold = script.required("threshold") if threshold is None else threshold
    options = script.optional("clock", "features", "vectorized", *names, **overrides)
    return {file.name: estimator(step, start, score, threshold, **options, **runs.next())}


@click.command()
@_chain_options
@click.option("--max-steps", type=count, help="Paths that take longer are misses.")
@click.option("--deadline", type=float, help="Paths whose clock passes this are misses.")
@click.option("--paths", type=count, help="Keep this many sample paths, to plot or save.")
@estimating
def hitting(runs: Runs, file: Path, **overrides: Any) -> Answers:
    """P(a Markov chain reaches its target before it returns).

    FILE is a Python file that defines `step`, `start`, `score` and `threshold`, as for
    rareevent.hitting_probability. It may also define `returned`, `clock`, `features`, `vectorized`
    and the first five options below; an option that is given wins.
    """
    return _answer(rareevent.hitting_probability, runs, file, "returned", **overrides)


@click.command()
@_chain_options
@estimating
def mean_time(runs: Runs, file: Path, **overrides: Any) -> Answers:
    """The mean time until a Markov chain reaches its target.

    FILE is as for `hitting`, without `returned` and the limits; see rareevent.mean_hitting_time.
    """
    return _answer(rareevent.mean_hitting_time, runs, file, **overrides)


@click.command()
@_chain_options
@estimating
def stationary(runs: Runs, file: Path, **overrides: Any) -> Answers:
    """The long-run share of the time that a chain spends in its target.

    FILE is as for `mean-time`; see rareevent.stationary_probability.
    """
    return _answer(rareevent.stationary_probability, runs, file, **overrides)


COMMANDS = [hitting, mean_time, stationary]
