"""A loss's terms at each position, differentiable and computed a chunk of positions at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

LossName = Literal["entropy", "kl", "brier", "power"]


@dataclass(frozen=True)
class TokenTerms:
    """At each unmasked position: the expected term, the realised term, and the token's log
    probability. With heads, the inputs are hidden states and logits exist only chunk by chunk.
    """

    loss: LossName
    exponent: float
    tokens: Tensor  # (batch, length)
    mask: Tensor
    reference: Tensor | None
    head: torch.nn.Module | None
    reference_head: torch.nn.Module | None
    chunk_size: int

    def of(self, inputs: Tensor) -> Tensor:
        """``(3, batch, length)``, zero where masked."""
        weights = [] if self.head is None else list(self.head.parameters())
        return _Chunked.apply(self, inputs, *(weight for weight in weights if weight.requires_grad))

    def chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        rows, columns = (index.split(self.chunk_size) for index in self.mask.nonzero().T)
        return zip(rows, columns, strict=True)

    def at(self, inputs: Tensor, places: tuple[Tensor, Tensor]) -> Tensor:
        """``(3, positions)`` from the inputs at those places."""
        logs = _log_softmax(inputs, self.head)
        probabilities, tokens = logs.exp(), self.tokens[places][:, None]
        reference_logs = logs  # unused by the losses that have no reference
        if self.reference is not None:
            with torch.no_grad():
                reference_logs = _log_softmax(self.reference[places], self.reference_head)
            if reference_logs.shape != logs.shape:
                raise ValueError(
                    "the model and its reference must share a vocabulary, but they have "
                    f"{logs.shape[1]:,} and {reference_logs.shape[1]:,} logits"
                )
        terms = self._terms(logs, probabilities, reference_logs)
        expected, realised = (probabilities * terms).sum(1), terms.gather(1, tokens)[:, 0]
        if self.loss == "kl":
            unreachable = reference_logs.isneginf() & ~logs.isneginf()
            expected = expected.masked_fill(unreachable.any(1), torch.inf)
            realised = realised.masked_fill(unreachable.gather(1, tokens)[:, 0], torch.inf)
        return torch.stack([expected, realised, logs.gather(1, tokens)[:, 0]])

    def _terms(self, logs: Tensor, probabilities: Tensor, reference_logs: Tensor) -> Tensor:
        """What each token would add to the loss. Finite, so that impossible tokens add nothing."""
        if self.loss == "entropy":
            return -_finite(logs)
        if self.loss == "kl":
            return _finite(logs) - _finite(reference_logs)
        if self.loss == "brier":
            return 1 - 2 * probabilities + probabilities.square().sum(1, keepdim=True)
        return _power_scores(logs, self.exponent) - _power_scores(reference_logs, self.exponent)


class _Chunked(torch.autograd.Function):
    """Keeps no chunk's temporaries: the backward pass computes each again."""

    @staticmethod
    def forward(context: Any, terms: TokenTerms, inputs: Tensor, *weights: Tensor) -> Tensor:
        context.terms, context.weights, device = terms, weights, inputs.device.type
        context.autocast = (
            device,
            torch.get_autocast_dtype(device),
            torch.is_autocast_enabled(device),
        )
        context.save_for_backward(inputs)
        result = inputs.new_zeros(3, *terms.tokens.shape, dtype=_working_dtype(inputs))
        for places in terms.chunks():
            result[:, *places] = terms.at(inputs[places], places)
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        terms, weights, (inputs,) = context.terms, context.weights, context.saved_tensors
        gradient = inputs.new_zeros(inputs.shape)
        totals = [torch.zeros_like(weight, dtype=_working_dtype(weight)) for weight in weights]
        for places in terms.chunks():
            chunk = inputs[places].detach().requires_grad_()
            with torch.enable_grad(), torch.autocast(*context.autocast):
                values = terms.at(chunk, places)
            own, *others = torch.autograd.grad(values, (chunk, *weights), upstream[:, *places])
            gradient[places] = own
            for total, part in zip(totals, others, strict=True):
                total += part
        return None, gradient, *totals


def _working_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def _log_softmax(inputs: Tensor, head: torch.nn.Module | None) -> Tensor:
    logits = inputs if head is None else head(inputs)
    return logits.log_softmax(1, dtype=_working_dtype(logits))


def _finite(logs: Tensor) -> Tensor:
    return logs.masked_fill(logs.isneginf(), 0)


def _power_scores(logs: Tensor, exponent: float) -> Tensor:
    total = (exponent * logs).exp().sum(1, keepdim=True)
    return exponent * ((exponent - 1) * logs).exp() - (exponent - 1) * total
