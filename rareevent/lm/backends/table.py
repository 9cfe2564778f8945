"""Small models defined by a table, whose answers can be worked out exactly."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from rareevent.arrays import Floats, Ints
from rareevent.lm.backends.cpu.logit_pass import pass_for
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.network import PAD, Forward, History, Network
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.prompts import as_token_ids
from rareevent.lm.engine.vocabulary import Vocabulary

MOST_STATES = 1_000_000


class TableModel(Model):
    """A state machine that emits tokens, behind the same interface as a transformers model.

    In state ``s`` token ``t`` has probability ``probabilities[s, t]`` and leads to state
    ``transitions[s, t]``. The machine starts in state 0 and reads the prompt, which may be empty.
    One row of probabilities, with no transitions, gives independent tokens. ``tokens`` are
    strings, or bytes for parts of characters. ``stop`` lists the stop tokens, which have no text.
    """

    network: "_TableNetwork"

    def __init__(
        self,
        tokens: Sequence[str | bytes],
        probabilities: ArrayLike,
        transitions: ArrayLike | None = None,
        stop: Sequence[int | str] = (),
    ) -> None:
        self.probabilities = _as_probabilities(probabilities, len(tokens))
        self.transitions = _as_transitions(transitions, self.probabilities.shape)
        super().__init__(_TableNetwork(tokens, self.probabilities, self.transitions, stop))

    @classmethod
    def from_function(
        cls,
        tokens: Sequence[str | bytes],
        function: Callable[[tuple[int, ...]], ArrayLike],
        max_tokens: int,
        stop: Sequence[int | str] = (),
    ) -> Self:
        """The model whose next token after ``prefix`` has probabilities ``function(prefix)``.

        Every prefix shorter than ``max_tokens``, the prompt included, becomes a state.
        """
        size, stops = len(tokens), _stop_ids(tokens, stop)
        branches = [token for token in range(size) if token not in stops]
        if sum(len(branches) ** depth for depth in range(max_tokens)) > MOST_STATES:
            raise ValueError(
                f"there are more than {MOST_STATES:,} prefixes; lower max_tokens, "
                "or give the model as a state machine"
            )
        prefixes: list[tuple[int, ...]] = [()]
        transitions = []
        for state, prefix in enumerate(prefixes):  # the list grows as it is read
            targets = np.full(size, state)
            if len(prefix) + 1 < max_tokens:
                targets[branches] = len(prefixes) + np.arange(len(branches))
                prefixes += [(*prefix, token) for token in branches]
            transitions.append(targets)
        model = cls(tokens, np.array([function(prefix) for prefix in prefixes]), transitions, stop)
        model.network.context_window = max_tokens
        return model


class _TableVocabulary(Vocabulary):
    def __init__(self, tokens: Sequence[str | bytes], stops: tuple[int, ...]) -> None:
        self.size = len(tokens)
        self._tokens = list(tokens)
        spelled = [token.encode() if isinstance(token, str) else token for token in tokens]
        self._bytes = [b"" if token in stops else text for token, text in enumerate(spelled)]

    @cached_property
    def names(self) -> list[str | None]:
        return [token if isinstance(token, str) else repr(token) for token in self._tokens]

    @property
    def token_bytes(self) -> list[bytes]:
        return self._bytes

    def encode(self, text: str) -> list[int]:
        """The spelling with the fewest tokens."""
        data = text.encode()
        best: dict[int, list[int]] = {0: []}
        for offset in range(len(data)):
            for token, piece in enumerate(self._bytes):
                if piece and offset in best and data.startswith(piece, offset):
                    spelling = [*best[offset], token]
                    end = offset + len(piece)
                    best[end] = min(spelling, best.get(end, spelling), key=len)
        if len(data) not in best:
            raise ValueError(f"the model's tokens cannot spell {text!r}")
        return best[len(data)]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        spell = self._bytes.__getitem__
        return [b"".join(map(spell, row)).decode(errors="replace") for row in sequences]


class _TableNetwork(Network):
    """A node is the state after a token. Every row's tokens count as work, even if rows agree."""

    def __init__(
        self,
        tokens: Sequence[str | bytes],
        probabilities: Floats,
        transitions: Ints,
        stop: Sequence[int | str],
    ) -> None:
        self.stop_tokens = _stop_ids(tokens, stop)
        self.vocabulary = _TableVocabulary(tokens, self.stop_tokens)
        as_token_ids("stop", self.stop_tokens, self.vocabulary)
        self._logits = torch.tensor(probabilities).log().float().numpy()
        self._transitions = transitions

    def forward(self, history: History, tokens: Ints) -> Forward:
        states = np.maximum(history.last, 0)
        nodes = np.full(tokens.shape, PAD, dtype=np.int64)
        for column, token in enumerate(tokens.T):
            states = np.where(token == PAD, states, self._transitions[states, token])
            nodes[:, column] = np.where(token == PAD, PAD, states)
        distinct, rows = np.unique(states, return_inverse=True)

        def one_hot(rows: Ints) -> torch.Tensor:
            return torch.from_numpy(distinct[rows, None] == np.arange(len(self._logits)))

        logits = torch.from_numpy(self._logits[distinct])
        next_tokens = NextTokens.from_logits(logits, one_hot, pass_for(logits))
        return Forward(nodes, next_tokens.select(rows), int((tokens != PAD).sum()))

    def batch_size(
        self, max_tokens: int, prompt_lengths: Sequence[int] = (), share: float = 1.0
    ) -> int:
        return max(2**18 // max(max_tokens + max(prompt_lengths, default=0), 64), 1)

    def describe(self) -> dict[str, Any]:
        content = self._logits.tobytes() + self._transitions.tobytes()
        digest = hashlib.sha256(content + repr(self.vocabulary.names).encode())
        return {"name": "table", "revision": digest.hexdigest()[:16], "dtype": "float32"}


def _stop_ids(tokens: Sequence[str | bytes], stop: Sequence[int | str]) -> tuple[int, ...]:
    listed = [stop] if isinstance(stop, str | int) else stop
    unknown = [name for name in listed if isinstance(name, str) and name not in tokens]
    if unknown:
        raise ValueError(f"the stop token {unknown[0]!r} is not one of the model's tokens")
    return tuple(tokens.index(name) if isinstance(name, str) else int(name) for name in listed)


def _as_probabilities(probabilities: ArrayLike, size: int) -> Floats:
    table = np.atleast_2d(np.asarray(probabilities, dtype=np.float64))
    if table.ndim != 2 or table.shape[1] != size:
        raise ValueError(f"probabilities must have shape (states, {size}), got {table.shape}")
    valid = (table >= 0).all(axis=1) & (np.abs(table.sum(axis=1) - 1) < 1e-6)
    if not valid.all():
        state = np.flatnonzero(~valid)[0]
        raise ValueError(f"the probabilities of state {state} must be at least 0 and sum to 1")
    return table


def _as_transitions(transitions: ArrayLike | None, shape: tuple[int, ...]) -> Ints:
    if transitions is None and shape[0] > 1:
        raise ValueError("a model with several states needs transitions")
    table = np.asarray(0 if transitions is None else transitions)
    if table.dtype.kind not in "iu" or table.min() < 0 or table.max() >= shape[0]:
        raise ValueError(f"transitions must be integer states from 0 to {shape[0] - 1}")
    return np.broadcast_to(table, shape).astype(np.int64)
