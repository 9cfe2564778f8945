import itertools
import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rareevent import lm
from rareevent.lm.training.sketch import Sketch
from tests.lm.tiny_models import tiny_checkpoint, tiny_model

CUDA = pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))
LOSSES = ["entropy", "kl", "brier", "power"]


def every_completion(vocabulary, length):
    """Tokens and masks, where token 0 stops."""
    tokens = torch.tensor(list(itertools.product(range(vocabulary), repeat=length)))
    mask = (tokens == 0).cumsum(1) - (tokens == 0).long() == 0
    distinct = ~(tokens * ~mask).any(1)
    return tokens[distinct], mask[distinct]


TOKENS, MASK = every_completion(3, 3)
PREVIOUS = torch.cat([0 * TOKENS[:, :1], TOKENS[:, :-1]], 1)  # the models here are bigram tables


def bigram_tables(device="cpu"):
    tables = torch.randn(2, 3, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return tables[0].to(device).requires_grad_(), tables[1].to(device)


def sequence_probabilities(logits, tokens=TOKENS, mask=MASK):
    return logits.softmax(-1).gather(2, tokens[..., None])[..., 0].where(mask, 1).prod(1)


def exact_loss(name, logits, reference_logits):
    own, other = logits.softmax(-1), reference_logits.softmax(-1)
    drawn = torch.nn.functional.one_hot(TOKENS)

    def power_score(law):
        return 1.5 * (drawn * law.sqrt()).sum(-1) - 0.5 * (law**1.5).sum(-1)

    terms = {
        "entropy": -(drawn * own.log()).sum(-1),
        "kl": (drawn * (own / other).log()).sum(-1),
        "brier": (own - drawn).square().sum(-1),
        "power": power_score(own) - power_score(other),
    }
    return sequence_probabilities(logits) @ (terms[name] * MASK).sum(1)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("coefficient", [0, 1, 2.5])
@pytest.mark.parametrize("name", LOSSES)
def test_values_and_gradients_are_exactly_unbiased(name, coefficient, device):
    table, reference = bigram_tables()
    truth = exact_loss(name, table[PREVIOUS], reference[PREVIOUS])
    options = {"loss": name, "exponent": 1.5, "coefficient": coefficient, "chunk_size": 7}
    if name in {"kl", "power"}:
        options["reference_logits"] = reference[PREVIOUS].to(device)
    batch = (part.to(device) for part in (table[PREVIOUS], TOKENS, MASK))
    estimates = lm.sequence_loss(*batch, **options).cpu()
    mean = sequence_probabilities(table[PREVIOUS]).detach() @ estimates
    torch.testing.assert_close(mean, truth)
    torch.testing.assert_close(*(torch.autograd.grad(value, table) for value in (mean, truth)))


@pytest.mark.parametrize("coefficient", [0, 1])
def test_a_baseline_from_the_other_rows_is_exactly_unbiased(coefficient):
    table, reference = bigram_tables()
    chances, mean = sequence_probabilities(table[PREVIOUS]).detach(), 0
    for pair in map(list, itertools.product(range(len(TOKENS)), repeat=2)):
        batch = table[PREVIOUS[pair]], TOKENS[pair], MASK[pair]
        estimates = lm.sequence_loss(*batch, loss="entropy", baseline=True, coefficient=coefficient)
        mean += chances[pair].prod() * estimates.mean()
    truth = exact_loss("entropy", table[PREVIOUS], reference[PREVIOUS])
    torch.testing.assert_close(*(torch.autograd.grad(value, table) for value in (mean, truth)))


def test_one_step_divergence_and_its_gradient():
    logits = torch.tensor([[[0.9, 0.1]]]).log().requires_grad_()
    options = {"loss": "kl", "reference_logits": torch.zeros(1, 1, 2)}
    value = lm.sequence_loss(logits, torch.tensor([[1]]), **options)
    value.backward()
    assert value.item() == pytest.approx(0.3681, abs=1e-4)
    assert logits.grad[0, 0, 0].item() == pytest.approx(0.1978, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", LOSSES)
def test_impossible_tokens_and_padding_leave_gradients_finite(name, dtype):
    logits = torch.tensor([[[1, 1, 1, -math.inf], [math.nan] * 4]], dtype=dtype, requires_grad=True)
    options = {"reference_logits": logits} if name in {"kl", "power"} else {}
    batch = logits, torch.tensor([[0, -100]]), torch.tensor([[1, 0]])
    value = lm.sequence_loss(*batch, loss=name, **options)
    value.backward()
    assert value.item() == pytest.approx({"entropy": math.log(3), "brier": 2 / 3}.get(name, 0))
    assert logits.grad.isfinite().all()


def test_an_infinite_divergence_is_infinite():
    reference = torch.tensor([0, -math.inf]).expand(1, 2, 2)
    batch = torch.zeros(1, 2, 2), torch.tensor([[0, 0]])
    assert lm.sequence_loss(*batch, loss="kl", reference_logits=reference).item() == math.inf


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
        return result


def test_memory_follows_the_chunk_size_and_the_answer_does_not():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        head, hidden = torch.nn.Linear(4, 1000), torch.randn(4, 50, 4, requires_grad=True)
        tokens = torch.randint(1000, (4, 50))

    def value_and_gradients(inputs, **options):
        value = lm.sequence_loss(inputs, tokens, loss="entropy", **options).mean()
        return value, torch.autograd.grad(value, (hidden, *head.parameters()))

    whole = value_and_gradients(head(hidden), chunk_size=200)
    for chunk_size in (8, 30):
        with LargestTensor() as largest:
            chunked = value_and_gradients(hidden, head=head, chunk_size=chunk_size)
        assert largest.size == chunk_size * 1000
        torch.testing.assert_close(chunked, whole, rtol=1e-3, atol=1e-3)


def test_gradient_variance_matches_enumeration():
    module, tokenizer = tiny_checkpoint(num_hidden_layers=1)
    parameters = list(module.parameters())
    tokens, mask = every_completion(7, 2)
    logits = module(torch.cat([torch.ones_like(tokens[:, :1]), tokens[:, :-1]], 1)).logits
    chances, exact = sequence_probabilities(logits, tokens, mask).detach(), []
    for coefficient in (0, 1):
        values = lm.sequence_loss(logits, tokens, mask, loss="entropy", coefficient=coefficient)
        each = [torch.autograd.grad(value, parameters, retain_graph=True) for value in values]
        flat = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in each])
        exact.append((chances @ (flat - chances @ flat).square()).sum().item())
    model = lm.load(module, tokenizer)
    result = lm.gradient_variance(model, [1], lm.Entropy(), max_tokens=2, samples=160, rng=0)
    for estimate, truth in zip((result.plain, result.potential), exact, strict=True):
        assert abs(estimate.value - truth) < 4 * estimate.standard_error < truth
    assert result.control_variate.value < 1.05 * min(result.plain.value, result.potential.value)
    assert all(weight.grad is None for weight in parameters)


def test_a_baseline_lowers_the_variance():
    question = tiny_model().with_law(ignore_stop=True), "the", lm.Entropy()
    without, centred = (
        lm.gradient_variance(*question, max_tokens=10, samples=16, baseline=baseline, rng=0)
        for baseline in (False, True)
    )
    assert centred.potential.value < without.potential.value / 3


def test_the_sketch_keeps_lengths():
    weight = torch.zeros(300_000, requires_grad=True)
    direction = torch.linspace(0, 1, len(weight))
    sketch = Sketch([weight], 0)
    for _ in range(2):
        length = np.linalg.norm(sketch.of_gradient(weight @ direction))
        assert length == pytest.approx(direction.norm().item(), rel=0.04)


def test_bad_arguments_name_the_cause():
    logits, tokens = torch.zeros(2, 3, 5), torch.zeros(2, 3, dtype=torch.long)
    with pytest.raises(ValueError, match="needs reference_logits"):
        lm.sequence_loss(logits, tokens, loss="kl")
    with pytest.raises(ValueError, match="5 and 4 logits"):
        lm.sequence_loss(logits, tokens, loss="kl", reference_logits=logits[..., 1:])
    with pytest.raises(ValueError, match=r"logits\[:, :-1\]"):
        lm.sequence_loss(logits, tokens[:, 1:], loss="entropy")
    with pytest.raises(ValueError, match="without top_k"):
        lm.gradient_variance(tiny_model().with_law(top_k=2), "the", lm.Entropy(), max_tokens=2)
