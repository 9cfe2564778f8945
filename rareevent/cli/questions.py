"""The options that state a question about a language model, and what they turn into."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rareevent.cli.command import (
    EXISTING_FILE,
    Answer,
    Answers,
    Function,
    Runs,
    count,
    estimating,
    given,
    with_options,
)
from rareevent.cli.entries import read_phrases, read_prompts
from rareevent.cli.files import Script

if TYPE_CHECKING:
    from rareevent.lm import Model

_LONGEST_LABEL = 40
_FORMATS = "A .txt, .jsonl, .json, .csv or .tsv file."


@dataclass
class Asking:
    """A model, its prompts and its runs, as the command line gave them."""

    runs: Runs
    name: str
    prompts: list[Any]
    max_tokens: int
    revision: str | None
    loading: dict[str, Any]  # the keywords of lm.load
    batch_size: int | None

    def options(self, **own: Any) -> dict[str, Any]:
        """The keywords of the next estimator call, with those of its own that the user set."""
        return (
            given(max_tokens=self.max_tokens, batch_size=self.batch_size, **own) | self.runs.next()
        )

    def load(self, other: str | None = None) -> "Model":
        """The model; or another one, under the same law."""
        from rareevent import lm

        if other is None:
            return lm.load(self.name, revision=self.revision, **self.loading)
        return lm.load(other, **self.loading)

    def expectations(self, model: "Model", observable: Any, samples: int | None) -> Answers:
        """One run for all prompts: each prompt's result, then their mean."""
        from rareevent import lm

        for index, prompt in enumerate(self.prompts):
            with self.naming(observable.name, index):
                model.start(prompt, self.max_tokens)
        options = self.options(samples=samples)
        result: Any = lm.expectation(model, self.prompts, observable, **options)
        answers: Answers = {}
        for estimate in result if isinstance(result, lm.Expectations) else [result]:
            question = f"mean count of {estimate.name!r}" if estimate is not result else result.name
            for index, part in enumerate(estimate.per_prompt):
                answers[self.label(question, index)] = part
            answers[f"{question}, over all prompts" if estimate.per_prompt else question] = estimate
        return answers

    @contextmanager
    def naming(self, question: str, index: int) -> Iterator[None]:
        """Add to any error which of several prompts it came from."""
        try:
            yield
        except Exception as error:
            if len(self.prompts) > 1:
                error.add_note(self.label(question, index))
            raise

    def label(self, question: str, index: int) -> str:
        if len(self.prompts) == 1:
            return question
        prompt = self.prompts[index]
        is_chat = len(prompt) and isinstance(prompt[-1], dict)
        text = str(prompt[-1].get("content") if is_chat else prompt)
        text = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."
        return f"{question}, prompt {index + 1}: {text!r}"


model_argument = click.argument("model")
budget_option = click.option(
    "--budget", type=count, help="The most tokens for each prompt, which they may share."
)
samples_option = click.option("--samples", type=count, help="Completions for each prompt.")
phrase_options = with_options(
    click.argument("phrase", nargs=-1),
    click.option("--phrases", type=EXISTING_FILE, help=_FORMATS),
    click.option("--substrings", is_flag=True, help="Also match inside words."),
)
score_option = click.option(
    "--score",
    required=True,
    help="ari, log-probability, or a Python file that defines score(text).",
)


def _pair(text: str) -> tuple[str, Any]:
    """NAME=VALUE, with the value in JSON or as bare text."""
    name, equals, value = text.rpartition("=")
    if not equals:
        raise ValueError(f"{text!r} is not of the form NAME=VALUE")
    try:
        return name, json.loads(value)
    except json.JSONDecodeError:
        return name, value


def _token_bias(text: str) -> tuple[int | str, float]:
    token, value = _pair(text)
    return int(token) if token.isdecimal() else token, float(value)


def _pairs_option(name: str, description: str) -> Callable[[Function], Function]:
    return click.option(name, type=_pair, multiple=True, metavar="NAME=VALUE", help=description)


_prompt_options = with_options(
    click.option("-p", "--prompt", multiple=True, help="May be repeated."),
    click.option("--prompts", type=EXISTING_FILE, help=_FORMATS),
    click.option("--chat", is_flag=True, help="Send text prompts as a user's chat message."),
    click.option("--system", help="A system message for prompts that have none. Implies --chat."),
    click.option("--thinking/--no-thinking", default=None, help="Default: the chat template's."),
    click.option("--tools", type=EXISTING_FILE, help="A JSON list of tools, for the template."),
    _pairs_option("--chat-option", "Any other option of the chat template."),
    click.option("--max-tokens", type=count, default="32", help="The longest completion."),
)
_NUMBERS = ["temperature", "top_p", "min_p"]
_NUMBERS += ["repetition_penalty", "presence_penalty", "frequency_penalty"]
_law_options = with_options(
    click.option("--generation-config", is_flag=True, help="Start from the checkpoint's law."),
    click.option("--top-k", type=count),
    *(click.option(f"--{name.replace('_', '-')}", type=float) for name in _NUMBERS),
    click.option(
        "--token-bias",
        type=_token_bias,
        multiple=True,
        metavar="TOKEN=NUMBER",
        help="Added to the logit of a token, given by its id or its text.",
    ),
    click.option("--stop", multiple=True, help="A text that ends a completion. May be repeated."),
    click.option("--ignore-stop", is_flag=True, help="Treat stop tokens as ordinary ones."),
)
_loading_options = with_options(
    click.option("--tokenizer", help="A name or folder. Default: the model's own."),
    click.option("--device", help="cpu or cuda. Default: the GPU if there is one."),
    click.option("--device-map", help="Such as auto, to spread the model over devices."),
    click.option("--dtype", help="Default: float32 where that fits, else the checkpoint's."),
    click.option("--revision", help="A branch, tag or commit of MODEL."),
    _pairs_option("--load-option", "Any other option of from_pretrained."),
    click.option("--batch-size", type=count, help="Default: what fits in memory."),
)


def asking(function: Callable[..., Answers | Iterable[Answer]]) -> Function:
    """Give a command the model and prompt options, as its first argument."""

    @with_options(_prompt_options, _law_options, _loading_options)
    @estimating
    @functools.wraps(function)
    def command(runs: Runs, model: str, **options: Any) -> Answers | Iterable[Answer]:
        take = options.pop
        prompts = _prompts(take("prompt"), take("prompts"), take("chat"), take("system"))
        tools = take("tools")
        chat = given(enable_thinking=take("thinking"), tools=tools and _read_tools(tools))
        names = (*_NUMBERS, "top_k", "ignore_stop", "generation_config")
        loading = given(
            **{name: take(name) for name in (*names, "tokenizer", "device", "device_map", "dtype")},
            token_bias=dict(take("token_bias")) or None,
            stop_strings=take("stop") or None,
            chat=chat | dict(take("chat_option")),
        ) | dict(take("load_option"))
        ask = Asking(
            runs, model, prompts, take("max_tokens"), take("revision"), loading, take("batch_size")
        )
        return function(ask, **options)

    command.__doc__ = f"{inspect.getdoc(function)}\n\nMODEL is a Hugging Face name or a folder."
    return command


def _prompts(
    typed: tuple[str, ...], file: Path | None, chat: bool, system: str | None
) -> list[Any]:
    prompts: list[Any] = [*typed, *(read_prompts(file) if file else ())]
    if not prompts:
        raise click.UsageError("Give --prompt TEXT or --prompts FILE; --prompt '' for none.")
    if chat or system is not None:
        prompts = [[{"role": "user", "content": x}] if isinstance(x, str) else x for x in prompts]
    return prompts if system is None else [_with_system(prompt, system) for prompt in prompts]


def _with_system(messages: list[Any], system: str) -> list[Any]:
    if not all(isinstance(message, dict) for message in messages):
        raise click.UsageError("--system cannot be added to a prompt of token ids.")
    has_one = any(message.get("role") == "system" for message in messages)
    return messages if has_one else [{"role": "system", "content": system}, *messages]


def _read_tools(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} must hold a JSON list of tools: {error}") from error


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
