"""Commands for a static or Markov problem in the user's Python file."""

from pathlib import Path
from typing import Any

import click

import rareevent
from rareevent.cli.command import EXISTING_FILE, Answers, Runs, count, estimating
from rareevent.cli.files import Script

_file = click.argument("file", type=EXISTING_FILE)
_threshold = click.option("--threshold", type=float, help="The level that the score must reach.")


@click.command()
@_file
@_threshold
@click.option("--tail", type=click.Choice(["upper", "lower"]), help="lower: score <= threshold.")
@click.option("--budget", type=count, help="The most points that score is given.")
@click.option("--relative-error", type=float, help="Size the run to this error, such as 0.01.")
@click.option("--time-limit", type=float, help="Size the run to this many seconds.")
@estimating
def probability(runs: Runs, file: Path, **overrides: Any) -> Answers:
    """P(score(X) >= threshold) for a random vector.

    FILE is a Python file that defines `score`, `inputs` and `threshold`, as for
    rareevent.probability. It may also define `names`, `vectorized`, `on_failure`, `batch_size`
    and the first five options below; an option that is given wins.
    """
    script = Script(file)
    options = script.optional("names", "vectorized", "on_failure", "batch_size", **overrides)
    score, inputs = script.required("score"), script.required("inputs")
    return {file.name: rareevent.probability(score, inputs, **options, **runs.next())}


@click.command()
@_file
@_threshold
@click.option("--max-steps", type=count, help="Paths that take longer are misses.")
@click.option("--budget", type=count, help="The most transitions to simulate.")
@click.option("--paths", type=count, help="Keep this many sample paths, to plot or save.")
@estimating
def hitting(runs: Runs, file: Path, threshold: float | None, **overrides: Any) -> Answers:
    """P(a Markov chain reaches its target before it returns).

    FILE is a Python file that defines `step`, `start`, `score` and `threshold`, as for
    rareevent.hitting_probability. It may also define `returned` and the first four options below;
    an option that is given wins.
    """
    script = Script(file)
    step, start, score = map(script.required, ("step", "start", "score"))
    threshold = script.required("threshold") if threshold is None else threshold
    options = script.optional("returned", **overrides) | runs.next()
    return {file.name: rareevent.hitting_probability(step, start, score, threshold, **options)}


COMMANDS = [probability, hitting]
