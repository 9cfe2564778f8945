"""One question about every prompt of a command, as the rows of a table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

import rareevent
from rareevent.cli.command import Answer, Function
from rareevent.cli.questions import Asking


def over_prompts(
    ask: Asking,
    question: str,
    estimator: Function,
    model: Any,
    *args: Any,
    budget: int | None,
    **options: Any,
) -> Iterator[Answer]:
    """Each prompt's result, worst first, and then their mean. ``budget`` is for each prompt."""
    for index, prompt in enumerate(ask.prompts):  # a bad last prompt should not cost a wait
        with ask.naming(question, index):
            model.start(prompt, ask.max_tokens)
    if len(ask.prompts) > 1:
        shared = ask.options(budget=budget and budget * len(ask.prompts), **options)
        try:
            result = estimator(model, ask.prompts, *args, **shared)
        except rareevent.CheckpointError:
            raise
        except Exception as error:
            # A shared run has no result until its end. Apart, those before the fault get theirs.
            click.echo(f"The prompts failed together, so each runs alone: {error}", err=True)
        else:
            yield from _rows(ask, question, result)
            return
    for index, prompt in enumerate(ask.prompts):
        with ask.naming(question, index):
            result = estimator(model, prompt, *args, **ask.options(budget=budget, **options))
        yield ask.label(question, index), result


def _rows(ask: Asking, question: str, result: Any) -> Iterator[Answer]:
    rows, remarks = list(enumerate(result.per_prompt)), {}
    if hasattr(result, "worst"):
        rows.sort(key=lambda row: -row[1].log_value)
        worst = result.worst[0]
        remarks = {
            f"{question}, for exactly these prompts": str(result.these_prompts),
            f"{question}, worst prompt ({worst.index + 1}), apart from the draws that picked it": (
                str(worst)
            ),
        }
    yield from ((ask.label(question, index), part) for index, part in rows)
    provenance = replace(result.provenance, remarks=remarks | result.provenance.remarks)
    yield f"{question}, over all prompts", replace(result, provenance=provenance)
