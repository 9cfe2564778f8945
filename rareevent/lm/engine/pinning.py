"""What a run fixes once, so that its result depends on no machine."""

import hashlib
from collections.abc import Iterable

from rareevent.arguments import as_count
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.runtime.run import Run


def pin(
    start: Prefixes, run: Run, batch_size: int | None, companions: Iterable[Model] = ()
) -> None:
    """Settle ``start.batch_size``, and record which weights answered. Call it first in a run.

    ``companions`` are the other models that read the completions. Workers and resumed runs keep
    the batch size, whatever their device.
    """
    models, setup = list(dict.fromkeys([start.model, *companions])), start.root.setup
    for other in models[1:]:
        alike = start.model.law == other.law and other.fixed_prompt is None
        start.model.network.check_distinct(other.network, alike)
    if batch_size is None:
        batch_size = int(run.remember(start.root.fitting_batch_size(models)))
    setup.batch_size = as_count("batch_size", batch_size)
    if any(model.vocab_size != start.model.vocab_size for model in models):
        setup.common_width = start.model.vocab_size
        run.remark("tokens", "the heads differ in padding, so each model keeps to real tokens")
    for label, text in start.model.remarks.items():
        run.remark(label, text)
    digests = sorted({network.digest() for network in {model.network for model in models}})
    # The weights are known by their signature alone, which runs of 0.1.0 lack.
    run.note(batch_size=setup.batch_size, weights=None)
    run.identify("weights", ("", list(hashlib.sha256("".join(digests).encode()).digest()[:8])))
