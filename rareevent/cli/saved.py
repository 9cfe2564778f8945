"""Commands for results that were saved earlier."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import rareevent
from rareevent.cli.command import EXISTING_FILE, Answer, Answers, reporting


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
    from rareevent.stats.result import Result

    def flattened(saved: Any, keys: tuple[str, ...]) -> Iterator[Answer]:
        if isinstance(saved, Result):
            yield ", ".join(keys) or label or file.name, saved
        elif isinstance(saved, dict | list | tuple):
            for key, item in saved.items() if isinstance(saved, dict) else enumerate(saved, 1):
                yield from flattened(item, (*keys, str(key)))

    if not (answers := dict(flattened(rareevent.load(file), ()))):
        raise ValueError(f"{file} holds data but no result; read it with rareevent.load")
    return answers


COMMANDS = [show, pool]
