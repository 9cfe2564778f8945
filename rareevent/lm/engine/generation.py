"""Plain samples from a model."""

import numpy as np

from rareevent.arguments import as_count
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.decoding import decode
from rareevent.lm.engine.model import Model, check_model
from rareevent.lm.engine.prompts import Prompts
from rareevent.runtime.run import Seed, as_seed


def sample(
    model: Model,
    prompt: Prompts,
    *,
    max_tokens: int,
    samples: int = 1,
    batch_size: int | None = None,
    rng: Seed = None,
) -> Completions:
    """Independent completions under the model's law: ``samples`` for each prompt, in order."""
    check_model("the model", model)
    start, max_tokens = model.start(prompt, max_tokens), int(max_tokens)
    origins = np.repeat(start.origins, as_count("samples", samples))
    generator = np.random.default_rng(as_seed(rng))
    size = start.batch_size if batch_size is None else as_count("batch_size", batch_size)
    parts, work, read = [], 0, origins[:0]
    for first in range(0, len(origins), size):
        used, local = np.unique(origins[first : first + size], return_inverse=True)
        if not np.array_equal(used, read):  # only one batch's prompts are held at a time
            own, read = start.restart([start.prompt_ids[origin] for origin in used]), used
            work += own.prompt_work
        parts.append(decode(own.select(local), max_tokens, generator))
    return Completions(
        model=model,
        prompt_ids=start.prompt_ids,
        origins=origins,
        tokens=np.concatenate([part.tokens for part in parts]),
        token_log_probabilities=np.concatenate([part.token_log_probabilities for part in parts]),
        work=work + sum(part.work for part in parts),
    )
