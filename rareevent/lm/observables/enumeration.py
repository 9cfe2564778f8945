"""Every completion of a small model, for exact answers."""

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import Forced, decode
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.network import widened
from rareevent.lm.engine.prompts import Prompt
from rareevent.lm.observables.base import ObservableLike, as_observable

MOST_COMPLETIONS = 2_000_000


def enumerate_completions(
    model: Model, prompt: Prompt, max_tokens: int
) -> tuple[Completions, Floats]:
    """Every completion that has a positive probability, and those probabilities."""
    live = start = model.start(prompt, max_tokens)
    logs = np.zeros((1, max_tokens))  # of each token of each live prefix
    token_parts: list[Ints] = []
    log_parts: list[Floats] = []
    for position in range(max_tokens):
        if sum(map(len, log_parts)) + len(live) * model.vocab_size > MOST_COMPLETIONS:
            raise ValueError(
                f"there may be more than {MOST_COMPLETIONS:,} completions; lower max_tokens"
            )
        probabilities = live.next_tokens().probabilities()
        parents, tokens = np.nonzero(probabilities)
        live, logs = live.select(parents).extend(tokens), logs[parents]
        logs[:, position] = np.log(probabilities[parents, tokens])
        finished = model.is_stop[tokens] | (position == max_tokens - 1)
        token_parts.append(widened(live.tokens[finished], max_tokens))
        log_parts.append(logs[finished])
        if finished.all():
            break
        live, logs = live.select(~finished), logs[~finished]
    logs = np.concatenate(log_parts)
    completions = Completions.of(start, np.concatenate(token_parts))
    completions.token_log_probabilities[:] = logs
    return completions, np.exp(logs.sum(axis=1))


def enumerate_values(
    model: Model, prompt: Prompt, observable: ObservableLike, max_tokens: int
) -> tuple[Completions, Floats, Floats]:
    """Every completion, its probability, and the observable's value on it."""
    completions, probabilities = enumerate_completions(model, prompt, max_tokens)
    observable = as_observable(observable)
    if observable.from_tokens:
        return completions, probabilities, observable.values(completions)
    prefixes = model.start(prompt, max_tokens).repeat(len(completions))
    tracker = observable.value_tracker(prefixes, max_tokens)
    hooks = [Forced(completions.tokens), tracker]
    read = decode(prefixes, max_tokens, np.random.default_rng(0), hooks)
    return completions, probabilities, tracker.finish(read)[0]
