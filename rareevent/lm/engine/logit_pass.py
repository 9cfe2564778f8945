"""The pass over a step's logits: in torch on any device, and compiled on the CPU."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from rareevent.arrays import Floats, Ints
from rareevent.lm.backends.cpu import logit_kernels as kernels
from rareevent.lm.backends.cpu.threads import split_rows
from rareevent.lm.engine.token_classes import TokenClasses

# The most logits that the torch route holds in float64 at once.
_CHUNK_LOGITS = 2**24


class TorchPass:
    """Reductions and draws over ``(rows, vocabulary)`` float32 logits, which stay on their device.

    Every method takes the rows to read, and makes one transfer to the host for all of them.
    """

    def __init__(self, logits: torch.Tensor) -> None:
        self.logits = logits
        self.log_normalizers, self.entropies = self._summarise()
        if not np.isfinite(self.log_normalizers).all():
            raise ValueError(
                "the model gave logits that hold NaN or +inf, or that are all -inf; "
                "check its weights, and load it in float32"
            )

    @staticmethod
    def biased(
        logits: torch.Tensor, rows: Ints, classes: TokenClasses, bias: Floats
    ) -> torch.Tensor:
        """The given rows of ``logits``, plus the bias of each token's class."""
        tables = classes.on(logits.device)[torch.tensor(classes.choice(len(rows)))]
        return logits[torch.tensor(rows)].add_(logits.new_tensor(bias)[tables.int()])

    def values_at(self, rows: Ints, tokens: Ints) -> Floats:
        return _to_host(self.logits[self._send(rows), self._send(tokens)].double())

    def draw(self, rows: Ints, uniforms: Floats) -> Ints:
        return self._by_chunk(
            lambda rows, uniforms: _invert(self._log_probabilities(rows).exp_(), uniforms),
            rows,
            uniforms,
        )

    def class_masses(self, rows: Ints, classes: TokenClasses) -> Floats:
        tables = classes.on(self.logits.device)

        def masses(rows: torch.Tensor, choice: torch.Tensor) -> torch.Tensor:
            probabilities = self._log_probabilities(rows).exp_()
            sums = probabilities.new_zeros(len(rows), classes.count)
            # Unlike scatter_add, this gives the same rounding on every run on a GPU.
            owners = torch.arange(len(rows), device=rows.device)[:, None]
            return sums.index_put_((owners, tables[choice].long()), probabilities, accumulate=True)

        return self._by_chunk(masses, rows, classes.choice(len(rows)))

    def draw_in_class(
        self, rows: Ints, classes: TokenClasses, chosen: Ints, uniforms: Floats
    ) -> Ints:
        tables = classes.on(self.logits.device)

        def draw(*arguments: torch.Tensor) -> torch.Tensor:
            rows, choice, chosen, uniforms = arguments
            inside = tables[choice] == chosen[:, None]
            return _invert(self._log_probabilities(rows).exp_() * inside, uniforms)

        return self._by_chunk(draw, rows, classes.choice(len(rows)), chosen, uniforms)

    def divergence(self, rows: Ints, other: Self, other_rows: Ints) -> Floats:
        def divergence(rows: torch.Tensor, other_rows: torch.Tensor) -> torch.Tensor:
            own, others = self._log_probabilities(rows), other._log_probabilities(other_rows)
            terms = torch.where(others.isinf(), torch.inf, own.exp() * (own - others))
            return terms.masked_fill_(own.isinf(), 0).sum(1)

        return self._by_chunk(divergence, rows, other_rows)

    def power_sum(
        self, rows: Ints, other: Self, other_rows: Ints, powers: tuple[float, float]
    ) -> Floats:
        def power_sum(rows: torch.Tensor, other_rows: torch.Tensor) -> torch.Tensor:
            own, others = self._log_probabilities(rows), other._log_probabilities(other_rows)
            return own.mul_(powers[0]).add_(others, alpha=powers[1]).exp_().sum(1)

        return self._by_chunk(power_sum, rows, other_rows)

    def _summarise(self) -> tuple[Floats, Floats]:
        def summarise(rows: torch.Tensor) -> torch.Tensor:
            logits = self.logits[rows].double()
            log_normalizers = logits.logsumexp(1)
            probabilities = logits.sub_(log_normalizers[:, None]).exp_()
            return torch.stack([log_normalizers, torch.special.entr(probabilities).sum(1)], 1)

        summary = self._by_chunk(summarise, np.arange(len(self.logits)))
        return summary[:, 0], summary[:, 1]

    def _log_probabilities(self, rows: torch.Tensor) -> torch.Tensor:
        return self.logits[rows].log_softmax(1, dtype=torch.float64)

    def _by_chunk(self, function: Callable[..., torch.Tensor], *by_row: NDArray[Any]) -> Any:
        size = max(_CHUNK_LOGITS // self.logits.shape[1], 1)
        chunks = zip(*(self._send(array).split(size) for array in by_row), strict=True)
        return _to_host(torch.cat([function(*chunk) for chunk in chunks]))

    def _send(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(array).to(self.logits.device, non_blocking=True)


class CompiledPass(TorchPass):
    """The same on the CPU, where one read of the logits gives the summary and prepares the draw."""

    def _summarise(self) -> tuple[Floats, Floats]:
        self._values = self.logits.contiguous().numpy()
        rows, width = self._values.shape
        self._block_masses = np.empty((rows, -(-width // kernels.BLOCK)))
        summary = np.empty(rows), np.empty(rows)
        split_rows(kernels.summarise, (self._values, self._block_masses, *summary), (), width)
        return summary

    @staticmethod
    def biased(
        logits: torch.Tensor, rows: Ints, classes: TokenClasses, bias: Floats
    ) -> torch.Tensor:
        result = np.empty((len(rows), logits.shape[1]), np.float32)
        by_row = rows, classes.choice(len(rows)), result
        shared = logits.contiguous().numpy(), classes.tables, bias.astype(np.float32)
        split_rows(kernels.add_class_bias, by_row, shared, logits.shape[1])
        return torch.from_numpy(result)

    def values_at(self, rows: Ints, tokens: Ints) -> Floats:
        return self._values[rows, tokens].astype(np.float64)

    def draw(self, rows: Ints, uniforms: Floats) -> Ints:
        tokens = np.empty_like(rows)
        kernels.draw(rows, uniforms, tokens, self._values, self._block_masses)
        return tokens

    def class_masses(self, rows: Ints, classes: TokenClasses) -> Floats:
        tables = len(classes.tables)
        pairs, inverse = np.unique(rows * tables + classes.choice(len(rows)), return_inverse=True)
        masses = np.empty((len(pairs), classes.count))
        self._run(kernels.class_masses, (*np.divmod(pairs, tables), masses), classes.tables)
        return masses[inverse]

    def draw_in_class(
        self, rows: Ints, classes: TokenClasses, chosen: Ints, uniforms: Floats
    ) -> Ints:
        tokens = np.empty_like(rows)
        by_row = rows, classes.choice(len(rows)), chosen, uniforms, tokens
        self._run(kernels.draw_in_class, by_row, classes.tables)
        return tokens

    def divergence(self, rows: Ints, other: Self, other_rows: Ints) -> Floats:
        results = np.empty(len(rows))
        by_row = rows, other_rows, results
        self._run(kernels.divergence, by_row, other._values, other.log_normalizers)
        return results

    def power_sum(
        self, rows: Ints, other: Self, other_rows: Ints, powers: tuple[float, float]
    ) -> Floats:
        results = np.empty(len(rows))
        shared = other._values, other.log_normalizers, np.array(powers, np.float32)
        self._run(kernels.power_sum, (rows, other_rows, results), *shared)
        return results

    def _run(self, kernel: Callable[..., None], by_row: tuple[Any, ...], *shared: Any) -> None:
        shared = self._values, self.log_normalizers, *shared
        split_rows(kernel, by_row, shared, self._values.shape[1])


def pass_for(logits: torch.Tensor) -> type[TorchPass]:
    return CompiledPass if logits.is_cpu else TorchPass


def _invert(weights: torch.Tensor, uniforms: torch.Tensor) -> torch.Tensor:
    """The entry of each row in which its uniform falls; -1 for a row of zeros."""
    cumulative = weights.cumsum(1)
    possible = weights > 0
    # A parallel scan need not be monotone, so take the first possible entry past the target.
    passed = possible & (cumulative > uniforms[:, None] * cumulative[:, -1:])
    first = passed.byte().argmax(1)
    first = torch.where(passed.any(1), first, weights.argmax(1))
    return torch.where(possible.any(1), first, -1)


def _to_host(tensor: torch.Tensor) -> Any:
    return tensor.cpu().numpy()
