"""The options that state a question about a language model, and what they turn into."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rareevent.cli.command import (
    EXISTING_FILE,
    Answers,
    Function,
    Runs,
    count,
    estimating,
    given,
    with_options,
)
from rareevent.cli.files import Script, read_phrases, read_prompts

if TYPE_CHECKING:
    from rareevent.lm import Model

_LONGEST_LABEL = 40


@dataclass
class Asking:
    """A model, its prompts and its runs, as the command line gave them."""

    runs: Runs
    name: str
    prompts: list[Any]
    max_tokens: int
    revision: str | None
    loading: dict[str, Any]  # device, dtype and the options of the law

    def load(self, other: str | None = None) -> "Model":
        """The model; or another one, under the same law."""
        from rareevent import lm

        if other is None:
            return lm.load(self.name, revision=self.revision, **self.loading)
        return lm.load(other, **self.loading)

    def each_prompt(
        self, question: str, estimator: Function, model: "Model", *args: Any, **options: Any
    ) -> Answers:
        """One run for each prompt."""
        model.start(self.prompts, self.max_tokens)  # a bad last prompt should not cost a wait
        options = given(max_tokens=self.max_tokens, **options)
        return {
            self._label(question, index): estimator(
                model, prompt, *args, **options, **self.runs.next()
            )
            for index, prompt in enumerate(self.prompts)
        }

    def expectations(self, model: "Model", observable: Any, samples: int | None) -> Answers:
        """One run for all prompts: each prompt's result, then their mean."""
        from rareevent import lm

        options = given(max_tokens=self.max_tokens, samples=samples) | self.runs.next()
        result: Any = lm.expectation(model, self.prompts, observable, **options)
        answers: Answers = {}
        for estimate in result if isinstance(result, lm.Expectations) else [result]:
            question = f"mean count of {estimate.name!r}" if estimate is not result else result.name
            for index, part in enumerate(estimate.per_prompt):
                answers[self._label(question, index)] = part
            answers[f"{question}, over all prompts" if estimate.per_prompt else question] = estimate
        return answers

    def _label(self, question: str, index: int) -> str:
        if len(self.prompts) == 1:
            return question
        text = str(self.prompts[index])
        text = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."
        return f"{question}, prompt {index + 1}: {text!r}"


model_argument = click.argument("model")
budget_option = click.option("--budget", type=count, help="The most tokens for each result.")
samples_option = click.option("--samples", type=count, help="Completions for each prompt.")
phrase_options = with_options(
    click.argument("phrase", nargs=-1),
    click.option("--phrases", type=EXISTING_FILE, help="A text or .jsonl file, one a line."),
    click.option("--substrings", is_flag=True, help="Also match inside words."),
)
score_option = click.option(
    "--score",
    required=True,
    help="ari, log-probability, or a Python file that defines score(text).",
)


def asking(function: Callable[..., Answers]) -> Function:
    """Give a command the model and prompt options, as its first argument."""

    @with_options(
        click.option("-p", "--prompt", multiple=True, help="May be repeated."),
        click.option("--prompts", type=EXISTING_FILE, help="A text or .jsonl file, one a line."),
        click.option("--chat", is_flag=True, help="Send text prompts as a user's chat message."),
        click.option("--max-tokens", type=count, default="32", help="The longest completion."),
        click.option("--temperature", type=float, default=1.0),
        click.option("--top-k", type=count),
        click.option("--top-p", type=float),
        click.option("--ignore-stop", is_flag=True, help="Treat stop tokens as ordinary ones."),
        click.option("--device", help="cpu or cuda. Default: the GPU if there is one."),
        click.option("--dtype", default="float32"),
        click.option("--revision", help="A branch, tag or commit of MODEL."),
    )
    @estimating
    @functools.wraps(function)
    def command(runs: Runs, model: str, chat: bool, **options: Any) -> Answers:
        typed, file = options.pop("prompt"), options.pop("prompts")
        prompts = [*typed, *(read_prompts(file) if file else ())]
        if not prompts:
            raise click.UsageError("Give --prompt TEXT or --prompts FILE; --prompt '' for none.")
        if chat:
            prompts = [_as_chat(prompt) for prompt in prompts]
        names = ("device", "dtype", "temperature", "top_k", "top_p", "ignore_stop")
        loading = given(**{name: options.pop(name) for name in names})
        max_tokens, revision = options.pop("max_tokens"), options.pop("revision")
        return function(Asking(runs, model, prompts, max_tokens, revision, loading), **options)

    command.__doc__ = f"{inspect.getdoc(function)}\n\nMODEL is a Hugging Face name or a folder."
    return command


def _as_chat(prompt: Any) -> Any:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def gather_phrases(typed: tuple[str, ...], file: Path | None) -> list[str]:
    phrases = list(dict.fromkeys([*typed, *(read_phrases(file) if file else ())]))
    if not phrases:
        raise click.UsageError("Give a PHRASE or --phrases FILE.")
    return phrases


def named_score(name: str) -> Any:
    if name.endswith(".py"):
        return Script(Path(name)).required("score")
    if name.lower() not in ("ari", "log-probability"):
        raise click.UsageError(f"--score takes ari, log-probability or a .py file, not {name!r}.")
    from rareevent import lm

    return lm.ARI() if name.lower() == "ari" else lm.LogProbability()
