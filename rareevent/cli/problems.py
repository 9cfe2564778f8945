"""Commands for a static problem in the user's Python file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import rareevent
from rareevent.cli.command import EXISTING_FILE, Answer, Answers, Runs, count, estimating
from rareevent.cli.files import Script

_file = click.argument("file", type=EXISTING_FILE)
_threshold = click.option("--threshold", type=float, help="The level that the score must reach.")


_tail = click.option(
    "--tail", type=click.Choice(["upper", "lower"]), help="lower: score <= threshold."
)
_call_timeout = click.option(
    "--call-timeout", type=float, help="Seconds after which a call is stopped, as a failed run."
)


@click.command()
@_file
@_threshold
@_tail
@click.option("--budget", type=count, help="The most points that score is given.")
@click.option("--relative-error", type=float, help="Size the run to this error, such as 0.01.")
@click.option("--time-limit", type=float, help="Size the run to this many seconds.")
@_call_timeout
@click.option(
    "--evaluations",
    type=EXISTING_FILE,
    multiple=True,
    help="Calls already made: a checkpoint, a saved result or a .csv table. May be repeated.",
)
@click.option("--sensitivities", is_flag=True, help="Also give each parameter's elasticity.")
@click.option(
    "--fragility", metavar="INPUT", multiple=True, help="Also give the probability by this input."
)
@estimating
def probability(
    runs: Runs,
    file: Path,
    evaluations: tuple[Path, ...],
    sensitivities: bool,
    fragility: tuple[str, ...],
    **overrides: Any,
) -> Iterator[Answer]:
    """P(score(X) >= threshold) for a random vector.

    FILE is a Python file that defines `score`, `inputs` and `threshold`, as for
    rareevent.probability. It may also define `names`, `vectorized`, `on_failure`, `batch_size`
    and the first seven options below; an option that is given wins. With `alternatives`, such as
    {"heavier": {"load": law}}, the same run also gives the probability under each set of laws.
    """
    from rareevent.static.inputs.joint import Inputs

    script = Script(file)
    overrides["evaluations"] = list(evaluations) or None
    options = script.optional("names", "vectorized", "on_failure", "batch_size", **overrides)
    score, inputs = script.required("score"), script.required("inputs")
    alternatives = dict(script.optional("alternatives").get("alternatives", {}))
    asked = [*fragility, *(name for laws in alternatives.values() for name in laws)]
    if asked and (unknown := set(asked) - set(Inputs(inputs, options.get("names")).names)):
        raise ValueError(f"there is no input named {unknown.pop()!r}")
    result = rareevent.probability(score, inputs, **options, **runs.next())
    yield file.name, result
    if not result.modes:
        return
    if sensitivities:
        yield "sensitivities", result.sensitivities(inputs=inputs)
    for name in fragility:
        yield f"fragility over {name}", result.fragility(name, inputs=inputs)
    for label, laws in alternatives.items():
        yield f"under {label}", result.probability_under(laws, inputs=inputs)


def _approximation(name: str, order: str) -> click.Command:
    @click.command(
        name,
        help=f"""The {order}-order approximation: a design point, and no error bar.

        FILE is as for `probability`. It may also define `gradient`, `start`, `tolerance` and
        `max_iterations`, as for rareevent.{name}.
        """,
    )
    @_file
    @_threshold
    @_tail
    @click.option("--step", type=float, help="Of finite differences, in standard deviations.")
    @_call_timeout
    @estimating
    def command(runs: Runs, file: Path, threshold: float | None, **overrides: Any) -> Answers:
        script = Script(file)
        score, inputs = script.required("score"), script.required("inputs")
        threshold = script.required("threshold") if threshold is None else threshold
        search = "gradient", "start", "tolerance", "max_iterations"
        options = script.optional("names", "vectorized", "batch_size", *search, **overrides)
        approximate = getattr(rareevent, name)
        return {file.name: approximate(score, inputs, threshold, **options, **runs.next())}

    return command


COMMANDS = [probability, _approximation("form", "first"), _approximation("sorm", "second")]
