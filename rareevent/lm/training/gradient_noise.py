"""The variance of gradient estimators under a model, and the coefficient that makes it least."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rareevent.arguments import as_count
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import decode
from rareevent.lm.engine.model import Model, check_companion, check_model
from rareevent.lm.engine.pinning import pin
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts
from rareevent.lm.observables.losses import KL, Brier, Entropy, PowerRegret, TokenSum
from rareevent.lm.training.gradients import estimates
from rareevent.lm.training.sketch import Sketch
from rareevent.lm.training.token_terms import LossName, TokenTerms
from rareevent.runtime.run import PathLike, Run, RunOptions, Seed
from rareevent.stats.control_variates import cross_fit
from rareevent.stats.estimate import Estimate
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.trust import allow_for_unseen_terms, replicate_doubt

MOST_COMPLETIONS = 12_000
_ROWS_PER_TASK = 16
_LOSS_NAMES: dict[type, LossName] = {
    Entropy: "entropy",
    KL: "kl",
    Brier: "brier",
    PowerRegret: "power",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class GradientVariance(Result, tag="GradientVariance"):
    """The variance of one completion's gradient, summed over the parameters, by estimator."""

    plain: Estimate
    potential: Estimate
    control_variate: Estimate
    coefficient: float  # cross-fitted; pass it to ``sequence_loss``
    provenance: Provenance | None = None
    # (prompts, 3): each prompt's mean term in the three variances, for resampling prompts.
    per_prompt: Floats | None = None

    @property
    def potential_ratio(self) -> float:
        return self.potential.value / self.plain.value if self.plain.value else float("nan")

    @property
    def control_variate_ratio(self) -> float:
        return self.control_variate.value / self.plain.value if self.plain.value else float("nan")

    def __repr__(self) -> str:
        return (
            f"gradient variance {self.plain.value_text()} by plain Monte Carlo, "
            f"x {self.potential_ratio:.3g} with the potential, "
            f"x {self.control_variate_ratio:.3g} with coefficient {self.coefficient:.3g}"
        )


def gradient_variance(
    model: Model,
    prompt: Prompts,
    loss: TokenSum,
    *,
    max_tokens: int,
    samples: int = 64,
    baseline: bool = False,
    batch_size: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
) -> GradientVariance:
    """Measure the variance of ``sequence_loss``'s gradients, and fit its coefficient.

    Each prompt gets ``samples`` completions, and each completion two backward passes, over the
    parameters that require gradients. One coefficient serves all prompts and parameters, as in
    equations 25 to 28 of "Estimating Great Expectations under Autoregressive Language Models with
    Potentials" (arXiv 2610.11399). The model and its ``grad`` fields are left untouched.
    """
    if type(loss) not in _LOSS_NAMES:
        raise TypeError("the loss must be lm.Entropy(), lm.KL, lm.Brier() or lm.PowerRegret")
    _check_differentiable(model)
    start = model.start(prompt, max_tokens)
    for reference in loss.models:
        check_companion("reference", reference, start, max_tokens)
        _check_differentiable(reference)
    samples = as_count("samples", samples, at_least=2, at_most=MOST_COMPLETIONS // len(start))
    settings = {"model": model, "prompt": start.prompt_ids, "loss": loss, "samples": samples}
    settings |= {"max_tokens": max_tokens, "baseline": baseline}
    with Run(
        "lm.gradient_variance",
        settings,
        RunOptions(rng, n_jobs, progress, checkpoint),
        total=samples * len(start),
        unit="completions",
    ) as run:
        pin(start, run, batch_size, loss.models)
        count = -(-samples // min(start.batch_size, _ROWS_PER_TASK))
        sizes = [len(part) for part in np.array_split(range(samples), count)]
        common = loss, int(max_tokens), baseline, int(run.generator().integers(2**31))
        tasks = [
            (start.restart([ids]), n, *common, run.generator())
            for ids in start.prompt_ids
            for n in sizes
        ]
        sketches = np.concatenate(run.map(_sketched_gradients, tasks, work=len))
    if not np.isfinite(sketches).all():
        raise ValueError("a gradient is not finite; load the model in float32")
    plain, potential = sketches[:, 0], sketches[:, 1]
    fitted, coefficient = cross_fit(plain, potential)
    terms = np.array([_squared_deviations(each) for each in (plain, potential, fitted)])
    return GradientVariance(
        plain=_total_variance(terms[0]),
        potential=_total_variance(terms[1]),
        control_variate=_total_variance(terms[2]),
        per_prompt=terms.reshape(3, len(start), samples).mean(axis=2).T,
        coefficient=coefficient,
        provenance=run.provenance,
    )


def _check_differentiable(model: Model) -> None:
    check_model("the model", model)
    if not hasattr(model.network, "plain_logits"):
        raise TypeError("gradients need a transformers model; a table model has no parameters")
    if others := model.law.changes.keys() - {"temperature", "ignore_stop"}:
        raise ValueError(
            f"gradients are taken without {' or '.join(sorted(others))}; keep the temperature alone"
        )


def _sketched_gradients(
    start: Prefixes,
    rows: int,
    loss: TokenSum,
    max_tokens: int,
    baseline: bool,
    sketch_seed: int,
    rng: np.random.Generator,
) -> NDArray[np.float32]:
    """``(rows, 2, SKETCH_SIZE)``: each completion's plain and potential gradients."""
    model, start = start.model, start.restart(start.prompt_ids)  # its cache ends with the task
    network: Any = model.network
    parameters = [weight for weight in network.module.parameters() if weight.requires_grad]
    if not parameters:
        raise ValueError("no parameter of the model requires a gradient")
    drawn = decode(start.repeat(rows), max_tokens, rng)
    completions = [row[:length] for row, length in zip(drawn.tokens, drawn.lengths, strict=True)]
    mask = torch.tensor(drawn.tokens >= 0, device=model.device)
    with torch.no_grad():  # the other rows matter only to the baseline
        terms = torch.zeros(3, *mask.shape, device=model.device)
        for row, tokens in enumerate(completions if baseline else ()):
            terms[:, row, : len(tokens)] = _terms(start, tokens, loss)
    sketch, result = Sketch(parameters, sketch_seed), []
    for row, tokens in enumerate(completions):
        with torch.enable_grad():
            own = terms.clone()
            own[:, row, : len(tokens)] = _terms(start, tokens, loss)
            pair = [values[row] for values in estimates(own, mask, baseline)]
        result.append([sketch.of_gradient(value) for value in pair])
    return np.array(result, dtype=np.float32)


def _terms(start: Prefixes, tokens: Ints, loss: TokenSum) -> torch.Tensor:
    model = start.model
    width = model.vocabulary.token_count if start.root.setup.common_width else None

    def logits(reader: Any) -> torch.Tensor:
        [prompt] = reader.prompts_read(start.prompt_ids)
        every = reader.network.plain_logits(np.concatenate([prompt, tokens[:-1]]))
        return every[None, len(prompt) - 1 :, :width].to(model.device) / reader.law.temperature

    with torch.no_grad():
        reference = logits(loss.models[0]) if loss.models else None
    ids = torch.tensor(tokens[None], device=model.device)
    exponent = getattr(loss, "exponent", 2.0)
    terms = TokenTerms(_LOSS_NAMES[type(loss)], exponent, ids, ids >= 0, reference, None, None, 64)
    return terms.of(logits(model))[:, 0]


def _squared_deviations(gradients: Floats) -> Floats:
    count = len(gradients)
    squares = np.square(gradients - gradients.mean(axis=0), dtype=np.float64).sum(axis=1)
    return squares * count / (count - 1)


def _total_variance(terms: Floats) -> Estimate:
    estimate = Estimate.from_samples(terms, quantity="nonnegative")
    if not terms.any():
        return estimate
    estimate, doubt = (
        allow_for_unseen_terms(estimate, terms),
        replicate_doubt(terms, "Raise samples."),
    )
    return estimate if doubt is None else estimate.unreliable(*doubt)
