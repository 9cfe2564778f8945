"""The command for a whole simulator in the user's Python file."""

from pathlib import Path
from typing import Any

import click

import rareevent
from rareevent.cli.command import EXISTING_FILE, Answers, Runs, count, estimating, plain_errors
from rareevent.cli.files import Script


@click.command()
@click.argument("file", type=EXISTING_FILE)
@click.option("--threshold", type=float, help="The level that the score must reach.")
@click.option("--tail", type=click.Choice(["upper", "lower"]), help="lower: score <= threshold.")
@click.option("--budget", type=count, help="The most runs of simulate.")
@click.option("--relative-error", type=float, help="Size the run to this error, such as 0.01.")
@click.option("--time-limit", type=float, help="Size the run to this many seconds.")
@estimating
def simulation(runs: Runs, file: Path, threshold: float | None, **overrides: Any) -> Answers:
    """P(simulate(rng) >= threshold) for any Python simulator.

    FILE is a Python file that defines `simulate` and `threshold`, as for
    rareevent.simulation_probability. It may also define `on_failure`, `max_draws` and the first
    five options below; an option that is given wins.
    """
    script = Script(file)
    simulate = script.required("simulate")
    threshold = script.required("threshold") if threshold is None else threshold
    options = script.optional("on_failure", "max_draws", **overrides) | runs.next()
    return {file.name: rareevent.simulation_probability(simulate, threshold, **options)}


@click.command()
@click.argument("file", type=EXISTING_FILE)
@click.argument("saved", type=EXISTING_FILE)
@click.option("--index", type=click.IntRange(0), default=0, help="Which of the failing runs.")
def replay(file: Path, saved: Path, index: int) -> None:
    """Run a simulator again on the draws of a run that reached the event.

    FILE defines `simulate`, and may have gained prints or breakpoints. SAVED is what
    `rareevent simulation --save` wrote.
    """
    from rareevent.simulation.result import SimulationEstimate

    with plain_errors():
        if not isinstance(result := rareevent.load(saved), SimulationEstimate):
            raise ValueError(f"{saved} does not hold a result of `rareevent simulation`")
        score = result.replay(Script(file).required("simulate"), index)
    click.echo(f"score {score:g}; the recorded run had {result.failing_runs[index].score:g}")


COMMANDS = [simulation, replay]
