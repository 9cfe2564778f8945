"""A short tour, on problems with known answers and on a real model."""

import sys
import textwrap
from collections.abc import Iterator
from itertools import chain
from typing import Any

import click

import rareevent
from rareevent.cli.command import UNRELIABLE_EXIT, plain_errors

Shown = tuple[str, "rareevent.Estimate", str]  # a heading, its answer, and that as text

_PROMPT = "Once upon a time, in a big forest, there lived a"
_PHRASE = "purple elephant"


@click.command()
@click.option("--model", default="EleutherAI/pythia-14m", help="A Hugging Face name or a folder.")
@click.option("--seed", type=click.IntRange(0), default=0)
def demo(model: str, seed: int) -> None:
    """Answer four questions, two of them about a language model."""
    options = {"rng": seed, "progress": True}
    reliable = True
    with plain_errors():
        for heading, estimate, text in chain(_static(options), _language(model, options)):
            click.secho(heading, bold=True)
            click.echo(f"{textwrap.indent(text, '  ')}\n")
            reliable &= estimate.reliable
    sys.exit(0 if reliable else UNRELIABLE_EXIT)


def _static(options: dict[str, Any]) -> Iterator[Shown]:
    from scipy import stats

    tail = rareevent.probability(lambda x: x[:, 0], [stats.norm()], 8, **options)
    yield "P(Z >= 8) for a standard normal", tail, f"{tail}\n{stats.norm.sf(8):.6g} (closed form)"

    def utilisation(points: Any) -> Any:
        load, strength, modulus = points.T
        return 3_000 * load / (strength * modulus)

    inputs = {
        "load_kN": stats.gumbel_r(20, 2),
        "strength_MPa": stats.lognorm(0.07, scale=355),
        "modulus_cm3": stats.norm(400, 16),
    }
    failure = rareevent.probability(utilisation, inputs, 1, **options)
    yield "P(a 3 m steel cantilever yields under its load)", failure, failure.summary()


def _language(name: str, options: dict[str, Any]) -> Iterator[Shown]:
    try:
        from rareevent import lm
    except ImportError as error:
        click.echo(f"Two more questions are about a language model. {error}")
        return
    model, options = lm.load(name), options | {"max_tokens": 32}
    entropy = lm.expectation(model, _PROMPT, lm.Entropy(), samples=512, **options)
    yield f"32 tokens from {name} after {_PROMPT!r}", entropy, entropy.summary()
    said = lm.probability(model, _PROMPT, lm.Count(_PHRASE), 1, budget=60_000, **options)
    yield f"P(those tokens say {_PHRASE!r})", said, said.summary()
