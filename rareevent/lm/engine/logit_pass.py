"""The pass over a step's logits, in plain torch, for any device."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.engine.transfers import is_out_of_memory, to_device, to_host

_BLOCK = 512
_CHUNK_LOGITS = 2**26  # the most that are worked on at once
_FEW_CLASSES = 4


class TorchPass:
    """Reductions and draws over ``(rows, vocabulary)`` float32 logits, which stay on their device.

    Every method takes the rows to read, and makes one transfer to the host for all of them. Sums
    are float32 within a block and float64 across blocks, so that no rare token is lost to rounding.
    """

    def __init__(self, logits: torch.Tensor) -> None:
        self.logits = logits
        self._last_read: tuple[Ints, Floats] = np.empty(0, np.int64), np.empty(0)
        self.log_normalizers, self.entropies = self._summarise()
        if not np.isfinite(self.log_normalizers).all():
            raise ValueError(
                "the model gave logits that hold NaN or +inf, or that are all -inf; "
                "check its weights and its law, and load it in float32"
            )

    @staticmethod
    def biased(
        logits: torch.Tensor, rows: Ints, classes: TokenClasses, bias: Floats
    ) -> torch.Tensor:
        """The given rows of ``logits``, plus the bias of each token's class."""
        tables, device = classes.on(logits.device), logits.device
        result = logits[to_device(rows, device)]
        added, size = to_device(bias.astype(np.float32), device), _chunk_rows(logits)
        choices = to_device(classes.choice(len(rows)), device).split(size)
        for part, choice in zip(result.split(size), choices, strict=True):
            part.add_(added[tables[choice].int()])
        return result

    def values_at(self, rows: Ints, tokens: Ints) -> Floats:
        places = rows * self.logits.shape[1] + tokens % self.logits.shape[1]
        if not np.array_equal(places, self._last_read[0]):
            values = self.logits.flatten()[to_device(places, self.logits.device)]
            self._last_read = places, to_host(values).astype(np.float64)
        return self._last_read[1]

    def draw(self, rows: Ints, uniforms: Floats) -> Ints:
        return self._draw(lambda rows: self._gaps(rows).exp_(), rows, uniforms)

    def draw_in_class(
        self, rows: Ints, classes: TokenClasses, chosen: Ints, uniforms: Floats
    ) -> Ints:
        tables = classes.on(self.logits.device)

        def weights(rows: torch.Tensor, choice: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
            return self._gaps(rows).exp_().mul_(tables[choice] == chosen[:, None])

        return self._draw(weights, rows, uniforms, classes.choice(len(rows)), chosen)

    def class_masses(self, rows: Ints, classes: TokenClasses) -> Floats:
        """Without scattering, which is slow on a GPU when most tokens share a class."""
        choice = classes.choice(len(rows))
        used = np.unique(choice).tolist()
        if classes.count <= max(len(used), _FEW_CLASSES) or not used:
            masses = to_host(self._masked_sums(rows, classes))
        else:
            parts = [self._sorted_sums(rows[choice == table], classes, table) for table in used]
            masses = to_host(torch.cat(parts))[np.argsort(np.argsort(choice, kind="stable"))]
        return masses / masses.sum(axis=1, keepdims=True, dtype=np.float64)

    def divergence(self, rows: Ints, other: Self, other_rows: Ints) -> Floats:
        def moments(rows: torch.Tensor, other_rows: torch.Tensor) -> torch.Tensor:
            own, others = self._gaps(rows), other._gaps(other_rows)
            terms = torch.where(others.isinf(), torch.inf, (own - others).mul_(own.exp()))
            return _block_sums(terms.masked_fill_(own.isinf(), 0)).sum(1)

        own, others = self._log_totals[rows], other._log_totals[other_rows]
        return to_host(self._by_chunk(moments, rows, other_rows)) * np.exp(-own) - (own - others)

    def power_sum(
        self, rows: Ints, other: Self, other_rows: Ints, powers: tuple[float, float]
    ) -> Floats:
        def sums(rows: torch.Tensor, other_rows: torch.Tensor) -> torch.Tensor:
            logs = self._gaps(rows).mul_(powers[0]).add_(other._gaps(other_rows), alpha=powers[1])
            return _block_sums(logs.exp_()).sum(1)

        scales = powers[0] * self._log_totals[rows] + powers[1] * other._log_totals[other_rows]
        return to_host(self._by_chunk(sums, rows, other_rows)) * np.exp(-scales)

    def _summarise(self) -> tuple[Floats, Floats]:
        def sums(rows: torch.Tensor) -> torch.Tensor:
            gaps = self._gaps(rows).clamp_(min=-1e3)  # an impossible token adds 0, not NaN
            weights = gaps.exp()
            totals = [_block_sums(terms).sum(1) for terms in (weights, gaps.mul_(weights))]
            return torch.stack([self._tops[rows].double(), *totals], 1)

        self._tops = self.logits.amax(1)
        tops, totals, moments = to_host(self._by_chunk(sums, np.arange(len(self.logits)))).T
        self._log_totals = np.log(totals)
        return tops + self._log_totals, self._log_totals - moments / totals

    def _gaps(self, rows: torch.Tensor) -> torch.Tensor:
        """A copy of the rows' logits, less the largest of each."""
        return self.logits[rows].sub_(self._tops[rows, None])

    def _draw(
        self, weigh: Callable[..., torch.Tensor], rows: Ints, uniforms: Floats, *by_row: Ints
    ) -> Ints:
        """Invert each row's distribution function: first the block, then the token in it."""
        width = self.logits.shape[1]

        def draw(uniforms: torch.Tensor, rows: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
            weights = weigh(rows, *rest)
            block, fraction = _invert(_block_sums(weights), uniforms[:, None])
            members = block * _BLOCK + torch.arange(_BLOCK, device=block.device)
            inside = weights.gather(1, members.clamp(max=width - 1)).double() * (members < width)
            tokens = members.gather(1, _invert(inside, fraction)[0])[:, 0]
            values = self.logits[rows, tokens].double()  # the caller asks for these next
            return torch.stack([torch.where(inside.any(1), tokens, -1).double(), values], 1)

        drawn, values = to_host(self._by_chunk(draw, uniforms, rows, *by_row)).T
        tokens = drawn.astype(np.int64)
        self._last_read = rows * width + tokens, values
        return tokens

    def _masked_sums(self, rows: Ints, classes: TokenClasses) -> torch.Tensor:
        tables = classes.on(self.logits.device)

        def sums(rows: torch.Tensor, choice: torch.Tensor) -> torch.Tensor:
            weights, kinds = self._gaps(rows).exp_(), tables[choice]
            totals = [(weights * (kinds == kind)).sum(1) for kind in range(classes.count)]
            return torch.stack(totals, 1)

        return self._by_chunk(sums, rows, classes.choice(len(rows)))

    def _sorted_sums(self, rows: Ints, classes: TokenClasses, table: int) -> torch.Tensor:
        members, owners = classes.blocks(table, self.logits.device)

        def sums(rows: torch.Tensor) -> torch.Tensor:
            blocks = self._gaps(rows).exp_()[:, members].mul_(members >= 0).sum(2).double()
            return blocks.new_zeros(len(rows), classes.count).index_add_(1, owners, blocks).float()

        return self._by_chunk(sums, rows)

    def _by_chunk(
        self, function: Callable[..., torch.Tensor], *by_row: NDArray[Any]
    ) -> torch.Tensor:
        size = _chunk_rows(self.logits)
        sent = [to_device(array, self.logits.device) for array in by_row]
        while True:
            try:
                chunks = zip(*(tensor.split(size) for tensor in sent), strict=True)
                return torch.cat([function(*chunk) for chunk in chunks])
            except RuntimeError as error:
                if not is_out_of_memory(error) or not (size := size // 4):
                    raise


def _chunk_rows(logits: torch.Tensor) -> int:
    # A CPU wants a chunk to stay in its cache, and a GPU wants few launches.
    return max(_CHUNK_LOGITS // (256 if logits.is_cpu else 1) // logits.shape[1], 1)


def _block_sums(terms: torch.Tensor) -> torch.Tensor:
    whole = terms.shape[1] // _BLOCK
    head, rest = terms[:, : whole * _BLOCK], terms[:, whole * _BLOCK :]
    return torch.cat([head.unflatten(1, (whole, _BLOCK)).sum(2), rest.sum(1, True)], 1).double()


def _invert(weights: torch.Tensor, uniforms: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The entry of each row in which its uniform falls, and how far into it: ``(rows, 1)``."""
    cumulative = weights.cumsum(1)
    beyond = cumulative - uniforms * cumulative[:, -1:]
    # A parallel scan need not be monotone, so take the first possible entry past the target.
    passed = (weights > 0) & (beyond > 0)
    first = torch.where(passed.any(1), passed.byte().argmax(1), weights.argmax(1))[:, None]
    return first, (1 - beyond.gather(1, first) / weights.gather(1, first)).clamp_(0, 1)
