"""What every command shares: its common options, its errors and its exit code."""

import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import rareevent
from rareevent.cli.files import Script

# A command's results, by a label for the question that each answers.
Answers = dict[str, Any]
Function = Callable[..., Any]

UNRELIABLE_EXIT = 3
INTERRUPTED_EXIT = 130
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def count(text: str) -> int:
    """A positive whole number, also written as 1e6."""
    number = float(text)
    if not (number.is_integer() and number >= 1):
        raise ValueError(f"{text!r} is not a positive whole number")
    return int(number)


def with_options(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(options), function)


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that the library's own defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


@dataclass
class Runs:
    """The options of a command's runs."""

    seed: int | None
    jobs: int | None
    progress: bool | None
    checkpoint: Path | None
    started: int = 0

    def next(self) -> dict[str, Any]:
        """The keywords of the next estimator call. Each has a checkpoint of its own."""
        self.started += 1
        checkpoint = self.checkpoint
        if checkpoint is not None and self.started > 1:
            checkpoint = checkpoint.with_name(f"{checkpoint.name}.{self.started}")
        options = {"rng": self.seed, "n_jobs": self.jobs, "progress": self.progress}
        return options | {"checkpoint": checkpoint}


def estimating(function: Callable[..., Answers]) -> Function:
    """Give a command the run options, as its first argument, and report its answers."""

    @with_options(
        click.option("--seed", type=click.IntRange(0), help="Makes the run repeatable."),
        click.option("--jobs", type=int, help="Worker processes; -1 for all cores."),
        click.option("--checkpoint", type=NEW_FILE, help="Resume from, and write to, this file."),
        click.option("--progress/--no-progress", default=None, help="Default: on a terminal."),
    )
    @reporting
    @functools.wraps(function)
    def command(**options: Any) -> Answers:
        runs = Runs(*(options.pop(name) for name in ("seed", "jobs", "progress", "checkpoint")))
        return function(runs, **options)

    return command


def reporting(function: Callable[..., Answers]) -> Function:
    """Print, save and plot a command's answers, and exit with the code that they earn."""

    @with_options(
        click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table."),
        click.option("--save", type=NEW_FILE, help="Also save the results to this file."),
        click.option("--plot", type=NEW_FILE, help="Also draw them, as .png, .svg or .pdf."),
    )
    @functools.wraps(function)
    def command(as_json: bool, save: Path | None, plot: Path | None, **options: Any) -> None:
        from rareevent.cli import report

        with plain_errors():
            _check_outputs(save, plot)
            # What the user's code prints must not end up inside the JSON.
            with redirect_stdout(sys.stderr):
                answers = function(**options)
            text = report.as_json(answers) if as_json else report.as_text(answers)
            click.echo(text.encode())  # as UTF-8, since a narrower encoding could lose the result
            if save is not None:
                rareevent.save(next(iter(answers.values())) if len(answers) == 1 else answers, save)
            if plot is not None:
                import_module("rareevent.plot").overview(answers).savefig(plot, dpi=150)
        if not report.all_reliable(answers):
            sys.exit(UNRELIABLE_EXIT)

    return command


def _check_outputs(save: Path | None, plot: Path | None) -> None:
    """Fail before the run rather than after it."""
    for path in filter(None, (save, plot)):
        if not os.access(path.parent, os.W_OK):
            raise ValueError(f"cannot write {path}: {path.parent} is not a writable folder")
    if plot is not None:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"the name of the picture {plot} must end in .png, .svg or .pdf")
        import_module("rareevent.plot")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show bad input as one message, with the line if it arose in the user's own file."""
    try:
        yield
    except KeyboardInterrupt:
        click.echo("Interrupted. With --checkpoint, the same command resumes.", err=True)
        sys.exit(INTERRUPTED_EXIT)
    except (ValueError, TypeError, OSError, ImportError, SyntaxError) as error:
        places = [
            f" (at {Path(frame.f_code.co_filename).name}, line {line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename in Script.files_read
        ]
        raise click.ClickException(f"{error}{''.join(places[-1:])}") from error
