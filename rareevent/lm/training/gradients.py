"""Losses over sampled completions, as torch functions whose gradients are unbiased."""

from typing import get_args

import torch
from torch import Tensor

from rareevent.arguments import as_count, as_number, check_choice
from rareevent.lm.observables.losses import as_exponent
from rareevent.lm.training.token_terms import LossName, TokenTerms


def sequence_loss(
    logits: Tensor,
    tokens: Tensor,
    mask: Tensor | None = None,
    *,
    loss: LossName,
    reference_logits: Tensor | None = None,
    exponent: float = 2.0,
    coefficient: float = 1.0,
    baseline: bool = False,
    head: torch.nn.Module | None = None,
    reference_head: torch.nn.Module | None = None,
    chunk_size: int = 64,
) -> Tensor:
    """One estimate of a loss for each completion, whose gradient estimates the loss's gradient.

    Both are unbiased when the tokens were drawn from ``logits``: the gradient includes the effect
    of each token on the prefixes that follow it. These are equations 21 to 24 and 26 of
    "Estimating Great Expectations under Autoregressive Language Models with Potentials"
    (arXiv 2610.11399).

    logits: ``(batch, length, vocabulary)``; ``tokens[i, t]`` was drawn from ``logits[i, t]``.
    mask: true at the completion's tokens, its stop token included.
    loss: ``"entropy"``, ``"brier"``, or against ``reference_logits``, which get no gradient,
        ``"kl"`` or ``"power"`` (the power-score regret with ``exponent``).
    coefficient: 1 is the potential estimator, 0 plain Monte Carlo; see ``gradient_variance``.
    baseline: measure what follows each token against the mean over the other rows. This lowers the
        gradient's variance, and keeps it unbiased if the rows were drawn independently.
    head, reference_head: modules from hidden states to logits. Pass hidden states in place of
        logits, and no more than ``chunk_size`` positions of logits ever exist.
    """
    check_choice("loss", loss, get_args(LossName))
    coefficient = as_number("coefficient", coefficient)
    mask = torch.ones_like(tokens, dtype=torch.bool) if mask is None else mask.bool()
    _check_shapes(logits, tokens, mask, loss, reference_logits)
    terms = TokenTerms(
        loss=loss,
        exponent=as_exponent(exponent),
        tokens=tokens.long(),
        mask=mask,
        reference=None if reference_logits is None else reference_logits.detach(),
        head=head,
        reference_head=reference_head,
        chunk_size=as_count("chunk_size", chunk_size),
    )
    plain, potential = estimates(terms.of(logits), mask, baseline)
    if coefficient in (0, 1):
        return potential if coefficient else plain
    return torch.where(potential.isinf(), potential, plain + coefficient * (potential - plain))


def estimates(terms: Tensor, mask: Tensor, baseline: bool) -> tuple[Tensor, Tensor]:
    """Plain Monte Carlo and the potential estimator for each row, from its terms."""
    expected, realised, log_probabilities = terms
    scores = log_probabilities - log_probabilities.detach()  # zero, with the token's gradient
    scores = scores.masked_fill(log_probabilities.isneginf(), 0)
    steps, totals = (part.detach().nan_to_num(posinf=0) for part in (expected, realised))
    later = steps.flip(1).cumsum(1).flip(1) - steps
    whole = totals.sum(1, keepdim=True).expand_as(totals)
    if baseline:
        later, whole = later - _mean_of_others(later, mask), whole - _mean_of_others(whole, mask)
    return (realised + scores * whole).sum(1), (expected + scores * later).sum(1)


def _mean_of_others(values: Tensor, mask: Tensor) -> Tensor:
    """At each position, the mean over the other rows that have a token there."""
    values = values * mask
    return (values.sum(0) - values) / (mask.sum(0) - 1).clamp(min=1)


def _check_shapes(
    logits: Tensor, tokens: Tensor, mask: Tensor, loss: LossName, reference: Tensor | None
) -> None:
    if (reference is not None) != (loss in {"kl", "power"}):
        verb = "needs" if reference is None else "takes no"
        raise ValueError(f"loss={loss!r} {verb} reference_logits")
    arrays = [logits] if reference is None else [logits, reference]
    if mask.shape != tokens.shape or any(a.ndim != 3 or a.shape[:2] != mask.shape for a in arrays):
        shapes = ", ".join(str(tuple(array.shape)) for array in (*arrays, tokens, mask))
        raise ValueError(
            "logits must be (batch, length, vocabulary), and tokens and mask (batch, length), got "
            f"{shapes}; for a model's output use logits[:, :-1] with input_ids[:, 1:]"
        )
