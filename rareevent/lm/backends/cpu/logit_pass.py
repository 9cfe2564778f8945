"""The pass over a step's logits, compiled."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

from rareevent.arrays import Floats, Ints
from rareevent.lm.backends.cpu import logit_kernels as kernels
from rareevent.lm.backends.cpu.switch import kernels_serve
from rareevent.lm.backends.cpu.threads import split_rows
from rareevent.lm.engine.logit_pass import TorchPass
from rareevent.lm.engine.token_classes import TokenClasses


def pass_for(logits: torch.Tensor) -> type[TorchPass]:
    return CompiledPass if kernels_serve(logits) else TorchPass


class CompiledPass(TorchPass):
    """One read of the logits gives the summary and prepares the draw."""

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
        tables = classes.shape[0]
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
