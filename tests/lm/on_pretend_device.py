"""The part of test_device.py that needs the pretend device. It fails by its exit code."""

import numpy as np
import pytest
import torch

from rareevent import lm
from rareevent.lm.backends.transformers.paged import PagedMemory
from tests.lm.tiny_models import tiny_checkpoint
from validation.benchmarks import lm_host
from validation.benchmarks.pretend_device import METER, move, pretending

QUESTION = {"max_tokens": 5, "samples": 6, "rng": 0}
PROMPTS = ["the sun set the", "sun"]


def check_the_meter():
    values = torch.ones(10, device="gpu")
    before = METER.copy()
    values.cpu(), values.sum().item(), values[torch.tensor([1])], values[values > 0]
    assert (METER["syncs"] - before["syncs"], METER["bytes"] - before["bytes"]) == (4, 48)
    with pytest.raises(RuntimeError, match="two devices"):
        values + torch.ones(10)


def check_a_family(family):
    expected = lm.sample(lm.load(*tiny_checkpoint(family)), PROMPTS, **QUESTION)
    module, tokenizer = tiny_checkpoint(family)
    with pretending(), pytest.MonkeyPatch.context() as patches:
        patches.setattr(PagedMemory, "fewest_shared", 0)
        model = lm.load(move(module), tokenizer)
        found = [lm.sample(model, PROMPTS, **QUESTION)]
        if model.rewinds:
            patches.setattr(PagedMemory, "write", cramped(PagedMemory.write))
            found.append(lm.sample(model, PROMPTS, **QUESTION))
    assert model.rewinds == (family != "lfm2")
    for drawn in found:
        logs = drawn.token_log_probabilities
        np.testing.assert_allclose(logs, expected.token_log_probabilities, atol=1e-4)


def cramped(write):
    """A device with no room for more than a few slots."""

    def limited(memory, *arguments):
        if memory._capacity > 15 and not memory._on_host:
            raise torch.OutOfMemoryError
        return write(memory, *arguments)

    return limited


if __name__ == "__main__":
    with pretending():
        check_the_meter()
    for name in ("mistral", "lfm2"):
        check_a_family(name)
    lm_host.main(["--json", "--rows", "48", "--logits", "1103", "--tokens", "5"])
