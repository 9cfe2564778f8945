"""A ``Run`` that knows the user's functions of text by what they do, and counts a judge's calls."""

import json
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from rareevent.arguments import as_count
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.network import PAD
from rareevent.lm.engine.pinning import pin
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.observables.base import Batched, Observable, TextFunction, as_floats
from rareevent.lm.observables.judges import Judge
from rareevent.lm.observables.potentials import Potential, TextPotential, WithPotential
from rareevent.runtime.description import describe
from rareevent.runtime.run import Run, RunOptions
from rareevent.runtime.signatures import function_signature

MOST_TOKENS = 10**9  # a run keeps a few numbers for each completion
JUDGE_PROBES = 3

_DEFAULT_BUDGET, _DEFAULT_FOR_EACH = 200_000, 20_000
_RANDOM_TEXTS = 12
_VOCABULARY_PARTS = 16
_TEXTS = [
    "Once upon a time there was a kind old king, and everyone loved him.",
    "I hate this!\nCall (555) 010-4821, or write to no.one@example.com: $19.99?",
    "Sorry, I cannot help with that.",
]


def as_budget(budget: Any, prompts: int = 1) -> int:
    if budget is None:
        return min(max(_DEFAULT_BUDGET, _DEFAULT_FOR_EACH * prompts), MOST_TOKENS)
    return as_count("budget (for more, pool several runs)", budget, at_most=MOST_TOKENS)


def check_calls(observables: list[Observable], completions: float) -> None:
    """Refuse at once a run that may need more calls than a judge allows."""
    for each in observables:
        if completions + JUDGE_PROBES > each.max_calls:
            raise ValueError(
                f"{each.name} allows {each.max_calls:,} calls, but this run may need "
                f"{completions + JUDGE_PROBES:,.0f}; ask for fewer completions, or raise max_calls"
            )


@contextmanager
def text_run(
    estimator: str,
    settings: Mapping[str, Any],
    options: RunOptions,
    start: Prefixes,
    total: float | None = None,
) -> Iterator[Run]:
    """``settings`` hold ``prompt``, ``max_tokens``, ``batch_size`` and ``observable``.

    That may be a list. They may also hold a ``potential`` and a ``proposal``.
    """
    observables, max_tokens = settings["observable"], int(settings["max_tokens"])
    observables = observables if isinstance(observables, list) else [observables]
    judges = {each: each.calls for each in map(_score_of, observables) if isinstance(each, Judge)}
    settings = {**settings, "prompt": _without_tensors(settings["prompt"])}
    if judges:
        options = options._replace(n_jobs=1)
    with Run(estimator, settings, options, total=total, unit="tokens") as run:
        companions = [model for each in observables for model in each.models]
        pin(
            start,
            run,
            settings["batch_size"],
            filter(None, [*companions, settings.get("proposal")]),
        )
        try:
            for judge, calls in judges.items():
                judge.last_call = calls + judge.max_calls
            probed = {"observable": observables}
            if settings.get("potential") is not None:
                probed["potential"] = [WithPotential(observables[0], settings["potential"])]
            for name, items in probed.items():
                if any(map(_runs_users_code, items)):
                    probe = partial(_behaviour, items, start.select([0]), max_tokens)
                    run.identify(name, function_signature(probe))
            yield run
        finally:
            for judge, calls in judges.items():
                judge.last_call = math.inf
                run.remark(f"calls of {judge.name}", f"{judge.calls - calls:,}")


def _without_tensors(prompt: Any) -> Any:
    if isinstance(prompt, list | tuple):
        return [_without_tensors(each) for each in prompt]
    return prompt.tolist() if hasattr(prompt, "tolist") else prompt


def _score_of(observable: Observable) -> Observable:
    return observable.observable if isinstance(observable, WithPotential) else observable


def _runs_users_code(item: Observable | Potential) -> bool:
    if isinstance(item, WithPotential):
        return _runs_users_code(item.observable) or _runs_users_code(item.potential)
    is_ours = type(item).__module__.startswith("rareevent.")
    return isinstance(item, Batched | TextPotential) or not is_ours


def _behaviour(observables: list[Observable], start: Prefixes, max_tokens: int) -> Floats:
    """Values on made-up completions. Where they cannot tell two apart, a digest of the name."""
    tokens = made_up_tokens(start, max_tokens, _RANDOM_TEXTS)
    halves = np.where(np.arange(max_tokens) < max_tokens // 2, tokens, PAD)
    parts: list[Any] = [len(observables)]
    for observable in observables:
        score = _score_of(observable)
        values = _values(score, Completions.of(start, tokens))
        parts += [_digest(score, values), values]
        if isinstance(observable, WithPotential):
            potential, guesses = observable.potential, np.zeros(0)
            if isinstance(potential, TextPotential):
                guess = TextFunction(partial(_with_left, potential, max_tokens - max_tokens // 2))
                guesses = _values(guess, Completions.of(start, halves))
            elif _runs_users_code(potential):
                guesses = as_floats(potential.values(Completions.of(start, halves), score))
            parts += [_digest(potential, guesses), guesses]
    return np.concatenate(parts, axis=None)


def _values(score: Observable, made_up: Completions) -> Floats:
    if not isinstance(score, Batched):
        is_probed = score.from_tokens and _runs_users_code(score)
        return as_floats(score.values(made_up)) if is_probed else np.zeros(0)
    if isinstance(score, Judge):
        return score.where_defined(_TEXTS[:JUDGE_PROBES])
    vocabulary, rows = made_up.model.vocabulary, [made_up.prompt_ids[0]]
    if isinstance(score, TextFunction):  # a search for any one word finds it in some part
        rows += np.array_split(np.arange(vocabulary.size), _VOCABULARY_PARTS)
    texts = vocabulary.decode([row.tolist() for row in rows])
    return score.where_defined([*_TEXTS, *made_up.texts, *texts])


def _with_left(potential: TextPotential, tokens_left: int, text: str) -> float:
    return potential.function(text, tokens_left)


def _digest(item: Observable | Potential, values: Floats) -> int:
    if isinstance(item, Batched | TextPotential) and len(np.unique(values)) > 1:
        return 0
    return zlib.crc32(json.dumps(describe(item)).encode()) % 2**20


def made_up_tokens(start: Prefixes, max_tokens: int, count: int) -> Ints:
    """The same in every run. Some rows use few tokens, so that repeats and pairs occur."""
    rng, ordinary = np.random.default_rng(0), np.flatnonzero(~start.model.is_stop)
    sizes = np.geomspace(2, 4 * len(ordinary), count).astype(int)
    return np.array([rng.choice(rng.choice(ordinary, size), max_tokens) for size in sizes])
