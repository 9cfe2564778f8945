"""What every command shares: its common options, its errors and its exit code."""

import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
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
Answer = tuple[str, Any]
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


def estimating(function: Callable[..., Answers | Iterable[Answer]]) -> Function:
    """Give a command the run options, as its first argument, and report its answers."""

    @with_options(
        click.option("--seed", type=click.IntRange(0), help="Makes the run repeatable."),
        click.option("--jobs", type=int, help="Worker processes; -1 for all cores."),
        click.option("--checkpoint", type=NEW_FILE, help="Resume from, and write to, this file."),
        click.option("--progress/--no-progress", default=None, help="Default: on a terminal."),
    )
    @reporting
    @functools.wraps(function)
    def command(**options: Any) -> Answers | Iterable[Answer]:
        runs = Runs(*(options.pop(name) for name in ("seed", "jobs", "progress", "checkpoint")))
        return function(runs, **options)

    return command


def reporting(function: Callable[..., Answers | Iterable[Answer]]) -> Function:
    """Print, save and plot a command's answers, and exit with the code that they earn.

    A command that yields its answers one by one keeps those that it finished before an error.
    """

    @with_options(
        click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table."),
        click.option("--save", type=NEW_FILE, help="Also save the results to this file."),
        click.option("--plot", type=NEW_FILE, help="Also draw them, as .png, .svg or .pdf."),
    )
    @functools.wraps(function)
    def command(as_json: bool, save: Path | None, plot: Path | None, **options: Any) -> None:
        from rareevent.cli import report

        answers: Answers = {}
        with plain_errors():
            _check_outputs(save, plot)
            try:
                # What the user's code prints must not end up inside the JSON.
                with redirect_stdout(sys.stderr):
                    answers.update(function(**options))
            finally:
                if answers:
                    _deliver(answers, report.as_json if as_json else report.as_text, save)
            if plot is not None:
                import_module("rareevent.plot").overview(answers).savefig(plot, dpi=150)
        if not report.all_reliable(answers):
            sys.exit(UNRELIABLE_EXIT)

    return command


def _deliver(answers: Answers, as_text: Callable[[Answers], str], save: Path | None) -> None:
    """Print and save, each even if the other fails."""
    try:
        click.echo(as_text(answers).encode())  # as UTF-8: a narrower encoding could lose the result
    finally:
        if save is not None:
            rareevent.save(next(iter(answers.values())) if len(answers) == 1 else answers, save)


def _check_outputs(save: Path | None, plot: Path | None) -> None:
    """Fail before the run rather than after it."""
    from rareevent.runtime.checkpoint import is_database

    for option, path in {"save": save, "plot": plot}.items():
        if path is None:
            continue
        if not os.access(folder := path.resolve().parent, os.W_OK):
            raise ValueError(f"cannot write {path}: {folder} is not a writable folder")
        if (other := _other_use(option, path)) or is_database(path) or path.suffix == ".py":
            kind = other or ("Python code" if path.suffix == ".py" else "a checkpoint")
            raise ValueError(f"--{option} {path} would overwrite {kind}; choose another path")
    if plot is not None:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"the name of the picture {plot} must end in .png, .svg or .pdf")
        import_module("rareevent.plot")


def _other_use(option: str, path: Path) -> str | None:
    """What else the command was given that path for, under whatever spelling."""
    target = path.resolve()
    for name, given in click.get_current_context().params.items():
        for each in given if isinstance(given, tuple) else [given]:
            if name == option or not isinstance(each, Path):
                continue
            numbered = name == "checkpoint" and target.suffix[1:].isdigit()
            if each.resolve() in (target, target.with_suffix("") if numbered else target):
                return f"the command's {name.removesuffix('s')}"
    return None


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show bad input as one message, with the line if it arose in the user's own file."""
    from rareevent.runtime.workers import WorkerDiedError
    from rareevent.stats.result import printable

    try:
        yield
    except KeyboardInterrupt:
        click.echo("Interrupted. With --checkpoint, the same command resumes.", err=True)
        sys.exit(INTERRUPTED_EXIT)
    except SystemExit as error:
        raise click.ClickException(f"your code called sys.exit({error.code!r})") from error
    except (ValueError, TypeError, OSError, ImportError, SyntaxError, WorkerDiedError) as error:
        places = [
            f" (at {Path(frame.f_code.co_filename).name}, line {line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename in Script.files_read
        ]
        lines = [f"{error}{''.join(places[-1:])}", *getattr(error, "__notes__", ())]
        raise click.ClickException(printable("\n".join(lines))) from error
