"""The next-token distributions of a batch of prefixes."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.logit_pass import TorchPass
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.engine.transfers import to_device, to_host

Features = NDArray[np.float32]
Hidden = Callable[[Ints], torch.Tensor]  # the hidden states of given rows


class _Logits:
    """Distinct rows of logits, and the pass over them, which is made once and only if needed."""

    def __init__(self, values: torch.Tensor, scanner: type[TorchPass]) -> None:
        self.values, self.scanner = values, scanner

    @cached_property
    def scan(self) -> TorchPass:
        return self.scanner(self.values)


class NextTokens:
    """One distribution over the vocabulary for each row. Results are NumPy arrays.

    Rows may share logits, so selecting or repeating them costs nothing. On a GPU each question
    is one wait for the device, so ask it once for all rows.
    """

    def __init__(self, logits: _Logits, rows: Ints, hidden: Hidden, hidden_rows: Ints) -> None:
        self._logits, self._rows = logits, rows
        self._hidden, self._hidden_rows = hidden, hidden_rows

    @classmethod
    def from_logits(
        cls,
        logits: torch.Tensor,
        hidden: Hidden | None = None,
        scanner: type[TorchPass] = TorchPass,
    ) -> "NextTokens":
        """From ``(rows, vocabulary)`` logits, which ``scanner`` reads."""
        rows = np.arange(len(logits))
        return cls(_Logits(logits.detach().float(), scanner), rows, hidden or _no_features, rows)

    @classmethod
    def concatenate(cls, parts: Sequence["NextTokens"]) -> "NextTokens":
        if len(parts) == 1:
            return parts[0]
        hidden = torch.cat([part._hidden(part._hidden_rows) for part in parts])
        logits = torch.cat([part.logits() for part in parts])
        return cls.from_logits(logits, partial(take_rows, hidden), parts[0]._logits.scanner)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def vocab_size(self) -> int:
        return self._logits.values.shape[1]

    def select(self, rows: ArrayLike) -> "NextTokens":
        index = np.asarray(rows)
        return NextTokens(self._logits, self._rows[index], self._hidden, self._hidden_rows[index])

    def logits(self) -> torch.Tensor:
        """A ``(rows, vocabulary)`` copy of the logits, on the model's device."""
        return take_rows(self._logits.values, self._rows)

    def hidden(self, width: int | None = None) -> Features:
        """The last hidden state of each row; for a table model, its state as a one-hot vector.

        Longer ones are brought to ``width`` on the device, by one fixed random projection.
        """
        states = self._hidden(self._hidden_rows).float()
        if width is not None and width < states.shape[1]:
            states = states @ _projection(states.shape[1], width, states.device)
            states = states.clamp_(-6e4, 6e4).half()  # ample for features, at half the bytes
        return to_host(states).astype(np.float32, copy=False)

    def probabilities(self) -> Floats:
        """Every probability, ``(rows, vocabulary)``. For small cases: it leaves the fast path."""
        return to_host(self.logits().softmax(1, dtype=torch.float64))

    def entropy(self) -> Floats:
        return self._logits.scan.entropies[self._rows]

    def log_probabilities(self, tokens: ArrayLike) -> Floats:
        """Of one token for each row, or of ``(rows, k)`` tokens."""
        tokens = np.asarray(tokens, dtype=np.int64)
        rows = np.arange(len(self))
        return self.log_probabilities_at(rows if tokens.ndim == 1 else rows[:, None], tokens)

    def log_probabilities_at(self, rows: ArrayLike, tokens: ArrayLike) -> Floats:
        """Of any pairs of a row and a token."""
        scan, sources = self._logits.scan, self._rows[np.asarray(rows, dtype=np.int64)]
        values = scan.values_at(sources, np.asarray(tokens, dtype=np.int64))
        return values - scan.log_normalizers[sources]

    def top(self, count: int) -> tuple[Ints, Floats]:
        """Each row's likeliest tokens and their log probabilities, ``(rows, count)``."""
        values, tokens = self._logits.values.topk(min(count, self.vocab_size))
        values, tokens = to_host(torch.stack([values.double(), tokens.double()]))[:, self._rows]
        return tokens.astype(np.int64), values - self._logits.scan.log_normalizers[self._rows, None]

    def draw(self, uniforms: ArrayLike) -> Ints:
        """For each row, the token at which its distribution function passes its uniform."""
        return self._logits.scan.draw(self._rows, self._by_row(uniforms, np.float64))

    def class_masses(self, classes: TokenClasses) -> Floats:
        """The probability of each class, ``(rows, classes)``."""
        return self._logits.scan.class_masses(self._rows, self._checked(classes))

    def draw_in_class(self, classes: TokenClasses, chosen: ArrayLike, uniforms: ArrayLike) -> Ints:
        """For each row, a token drawn given that it lies in the row's chosen class."""
        by_row = self._by_row(chosen, np.int64), self._by_row(uniforms, np.float64)
        tokens = self._logits.scan.draw_in_class(self._rows, self._checked(classes), *by_row)
        if (tokens < 0).any():
            raise ValueError("a token was asked for from a class that has no probability")
        return tokens

    def draw_guided(
        self, classes: TokenClasses, masses: Floats, weights: Floats, uniforms: Floats
    ) -> tuple[Ints, Floats]:
        """Tokens drawn in proportion to their probability times the weight of their class.

        Also returns the log of each token's probability over its chance of being drawn.
        ``masses`` are the class masses, and ``uniforms`` is ``(rows, 2)``. A row whose possible
        classes all have weight zero is drawn unguided.
        """
        weights = np.broadcast_to(weights, masses.shape)
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise ValueError("the weights of a guide must be finite and not negative")
        weights = np.where((masses * weights).any(axis=1, keepdims=True), weights, 1.0)
        cumulative = np.cumsum(masses * weights, axis=1)
        totals = cumulative[:, -1]
        chosen = (cumulative / totals[:, None] <= uniforms[:, :1]).sum(axis=1)
        tokens = self.draw_in_class(classes, chosen, uniforms[:, 1])
        return tokens, np.log(totals) - np.log(weights[np.arange(len(self)), chosen])

    def kl(self, other: "NextTokens") -> Floats:
        """The divergence of each row from the same row of ``other``; it may be infinite."""
        return self._logits.scan.divergence(self._rows, *self._partner(other))

    def power_sum(self, other: "NextTokens", power: float, other_power: float) -> Floats:
        """The sum over tokens of ``self ** power * other ** other_power``, for positive powers."""
        return self._logits.scan.power_sum(self._rows, *self._partner(other), (power, other_power))

    def transformed(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "NextTokens":
        """The distributions after a function that treats each row of logits alike."""
        logits = _Logits(function(self._logits.values), self._logits.scanner)
        return NextTokens(logits, self._rows, self._hidden, self._hidden_rows)

    def edited(self, edit: Callable[[torch.Tensor], None]) -> "NextTokens":
        """The distributions after a function has changed a copy of each row's logits in place."""
        edit(values := self.logits())
        return self._with_own_rows(values)

    def resized(self, width: int) -> "NextTokens":
        """The distributions given a token below ``width``, with that many logits."""
        if (added := width - self.vocab_size) == 0:
            return self
        return self.transformed(partial(torch.nn.functional.pad, pad=(0, added), value=-np.inf))

    def biased(self, classes: TokenClasses, bias: Floats) -> "NextTokens":
        """The distributions after adding ``bias[class]`` to each token's logit."""
        bias = np.asarray(bias, dtype=np.float64)
        if bias.shape != (classes.count,):
            raise ValueError(f"expected a bias for each of {classes.count} classes")
        logits, classes = self._logits, self._checked(classes)
        return self._with_own_rows(logits.scanner.biased(logits.values, self._rows, classes, bias))

    def _with_own_rows(self, values: torch.Tensor) -> "NextTokens":
        logits = _Logits(values, self._logits.scanner)
        return NextTokens(logits, np.arange(len(self)), self._hidden, self._hidden_rows)

    def _partner(self, other: "NextTokens") -> tuple[TorchPass, Ints]:
        if (len(other), other.vocab_size) != (len(self), self.vocab_size):
            raise ValueError("the two batches of distributions differ in shape")
        own, theirs = self._logits, other._logits
        if (theirs.values.device, theirs.scanner) != (own.values.device, own.scanner):
            theirs = _Logits(theirs.values.to(own.values.device), own.scanner)
        return theirs.scan, other._rows

    def _by_row(self, values: ArrayLike, dtype: type) -> NDArray[Any]:
        return np.array(np.broadcast_to(np.asarray(values, dtype=dtype), len(self)))

    def _checked(self, classes: TokenClasses) -> TokenClasses:
        if classes.shape[1] != self.vocab_size:
            raise ValueError(
                f"the classes cover {classes.shape[1]:,} tokens, "
                f"but the model has {self.vocab_size:,} logits"
            )
        return classes


def take_rows(tensor: torch.Tensor, rows: Ints) -> torch.Tensor:
    return tensor[to_device(rows, tensor.device)]


def _no_features(rows: Ints) -> torch.Tensor:
    return torch.empty(len(rows), 0)


@cache
def _projection(size: int, width: int, device: torch.device) -> torch.Tensor:
    matrix = np.random.default_rng(0).standard_normal((size, width), np.float32)
    return to_device(matrix / np.float32(np.sqrt(size)), device)
