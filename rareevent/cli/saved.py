"""Commands for results that were saved earlier."""

from pathlib import Path

import click

import rareevent
from rareevent.cli.command import EXISTING_FILE, Answers, reporting


@click.command()
@click.argument("file", type=EXISTING_FILE)
@reporting
def show(file: Path) -> Answers:
    """Print or draw a saved result."""
    return _answers_in(file)


@click.command()
@click.argument("files", type=EXISTING_FILE, nargs=-1, required=True)
@reporting
def pool(files: tuple[Path, ...]) -> Answers:
    """Combine saved runs of one question that used different seeds."""
    saved = [_answers_in(file, "pooled") for file in files]
    for file, answers in zip(files, saved, strict=True):
        if answers.keys() != saved[0].keys():
            raise ValueError(f"{file} and {files[0]} answer different questions")
    return {label: rareevent.pool(answers[label] for answers in saved) for label in saved[0]}


def _answers_in(file: Path, label: str | None = None) -> Answers:
    saved = rareevent.load(file)
    if isinstance(saved, list | tuple):
        saved = dict(enumerate(saved, 1))
    if isinstance(saved, dict):
        return {str(key): result for key, result in saved.items()}
    return {label or file.name: saved}


COMMANDS = [show, pool]
