"""A transformers causal model as a network. The model itself is never changed."""

import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from rareevent.arrays import Ints
from rareevent.lm.backends.cpu.layers import FastLayers
from rareevent.lm.backends.cpu.logit_pass import pass_for
from rareevent.lm.backends.transformers.facts import (
    context_window,
    rescaling_length,
    start_token,
    stop_tokens,
)
from rareevent.lm.backends.transformers.generation_config import law_options
from rareevent.lm.backends.transformers.memory import Memory, NoMemory
from rareevent.lm.backends.transformers.probing import agree, memories_to_try, probe_rows
from rareevent.lm.backends.transformers.source import Source, copy_to_send, weights_digest
from rareevent.lm.engine.network import PAD, Forward, Network, padded, right_aligned
from rareevent.lm.engine.next_tokens import NextTokens, take_rows
from rareevent.lm.engine.vocabulary import TokenizerVocabulary

_POSITIONS_PER_PASS = 4096
_LARGEST_BATCH = 256
_BATCH_BYTES = 2**31


class _Output(NamedTuple):
    logits: torch.Tensor  # (rows, vocabulary), at each row's last position
    hidden: torch.Tensor
    cache: Any


class TransformersNetwork(Network):
    """Runs the model's own forward pass, with the fastest memory that reproduces a plain pass."""

    def __init__(self, module: Any, tokenizer: Any, source: Source | None = None) -> None:
        self.module, self._source = module, source
        self.device = module.device
        self._config = module.config.get_text_config(decoder=True)
        self._keywords = _forward_keywords(module)
        self._layers, self._parts = FastLayers(module), list(module.modules())
        self._lock = threading.RLock()
        self._current: Callable[[], Memory | None] = lambda: None
        self.context_window = context_window(self._config)
        self._new_memory, size = self._choose_memory()
        self.rewinds = self._new_memory().rewinds
        self.stop_tokens = stop_tokens(module, tokenizer, size)
        start = start_token(self._config, tokenizer, self.stop_tokens, size)
        self.vocabulary: TokenizerVocabulary = TokenizerVocabulary(tokenizer, size, start)

    def forward(self, history: Ints, tokens: Ints) -> Forward:
        with self._lock:
            memory = self._current()
            if memory is None:
                memory = self._new_memory()
                self._current = weakref.ref(memory)
            if not history.size:  # a new prompt: the model may have been trained since the last
                self._layers.refresh()
                self._parts = list(self.module.modules())
            return self._forward(memory, history, tokens)

    def hold(self, nodes: Ints) -> Ints:
        if not nodes.size:
            return nodes
        with self._lock:
            memory = self._current()
            return nodes if memory is None else memory.hold(nodes)

    def plain_logits(self, sequence: Ints) -> torch.Tensor:
        """``(positions, vocabulary)`` logits from an ordinary pass, which autograd can follow."""
        with self._lock, _evaluating(self._parts):
            return self.module(input_ids=self._send(sequence[None]), use_cache=False).logits[0]

    def check_length(self, prompt_length: int, max_tokens: int) -> None:
        super().check_length(prompt_length, max_tokens)
        edge = rescaling_length(self._config)
        if edge is not None and prompt_length <= edge < prompt_length + max_tokens - 1:
            raise ValueError(
                f"this model rescales all positions once a text passes {edge} tokens, which voids "
                f"its cache; keep the prompt's {prompt_length} tokens plus max_tokens within that"
            )

    def batch_size(self, length: int) -> int:
        config = self._config
        heads = getattr(config, "num_attention_heads", 1)
        shared = (getattr(config, "num_key_value_heads", None) or heads) / heads
        width = getattr(config, "hidden_size", 1024) * getattr(config, "num_hidden_layers", 24)
        row_bytes = 2 * width * shared * length * self.module.dtype.itemsize
        row_bytes += 8 * self.vocabulary.size
        scale = 1 if self.device.type == "cpu" else 4
        return int(np.clip(scale * _BATCH_BYTES // row_bytes, 1, scale * _LARGEST_BATCH))

    def describe(self) -> dict[str, Any]:
        config = self.module.config
        return {
            "name": config.name_or_path or type(self.module).__name__,
            "revision": None if self._source is None else self._source.revision,
            "weights": weights_digest(self.module),
            "dtype": str(self.module.dtype).removeprefix("torch."),
        }

    def shipped_law(self, config: Any = True) -> dict[str, Any]:
        return law_options(self.module.generation_config if config is True else config)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._source is not None and self._source.weights == weights_digest(self.module):
            return self._source.reopen, ()
        return copy_to_send(self.module, self.vocabulary.tokenizer)

    def _forward(self, memory: Memory, history: Ints, tokens: Ints) -> Forward:
        # A node fixes all that came before it, except where nodes are bare tokens.
        parents = history if isinstance(memory, NoMemory) else history[:, -1:]
        distinct, copies = _distinct_rows(np.hstack([parents, tokens]))
        history, tokens = history[distinct], tokens[distinct]
        nodes = memory.hold(np.full(tokens.shape, PAD, dtype=np.int64))
        outputs, order, work = [], [], 0
        no_autocast = torch.autocast(self.device.type, enabled=False)
        with (
            torch.inference_mode(),
            no_autocast,
            _evaluating(self._parts),
            self._layers.installed(),
        ):
            for rows, count in _passes(memory.groups(history), (tokens != PAD).sum(axis=1)):
                nodes[rows, :count], output, positions = memory.read(
                    self._run, right_aligned(history[rows]), tokens[rows, :count]
                )
                outputs.append(output)
                order.append(rows)
                work += positions
        logits, hidden = (_joined([output[part] for output in outputs]) for part in (0, 1))
        next_tokens = NextTokens.from_logits(logits, partial(take_rows, hidden), pass_for(logits))
        places = np.argsort(np.concatenate(order))
        return Forward(memory.hold(nodes[copies]), next_tokens.select(places[copies]), work, memory)

    def _run(self, tokens: Ints, **keywords: Any) -> _Output:
        keywords = {
            name: self._send(value) if isinstance(value, np.ndarray) else value
            for name, value in (keywords | {"logits_to_keep": 1}).items()
            if name in self._keywords or name not in {"logits_to_keep", "position_ids"}
        }
        with _head_input(self.module) as seen:
            output = self.module(input_ids=self._send(tokens), return_dict=True, **keywords)
        logits = output.logits[:, -1].float().contiguous()
        hidden = seen[-1][:, -1].contiguous() if seen else logits[:, :0]
        return _Output(logits, hidden, output.get("cache"))

    def _send(self, array: Ints) -> torch.Tensor:
        return torch.tensor(array).to(self.device, non_blocking=True)

    def _choose_memory(self) -> tuple[Callable[[], Memory], int]:
        """The first memory that matches a plain forward pass, and the number of logits."""
        rows = probe_rows(self._config)
        no_history = np.empty((len(rows), 0), np.int64)
        expected = self._forward(NoMemory(), no_history, padded(rows)).next_tokens
        expected.draw(0.5)  # refuses a model whose logits are NaN
        self._layers.refresh()
        found = self._forward(NoMemory(), no_history, padded(rows)).next_tokens
        if not agree(found, expected, self.module.dtype):
            self._layers.withdraw()
        for candidate in memories_to_try(self.module):
            # Rows of unequal length take a padded route, and a row alone an unpadded one.
            cases = (rows, expected), (rows[:1], expected.select([0]))
            if all(self._reproduces(candidate(), *case) for case in cases):
                return candidate, expected.vocab_size
        return NoMemory, expected.vocab_size

    def _reproduces(self, memory: Memory, rows: list[Ints], expected: NextTokens) -> bool:
        """Whether reading the rows in three pieces gives the expected logits."""
        history = np.empty((len(rows), 0), dtype=np.int64)
        try:
            for piece in (slice(-3), slice(-3, -1), slice(-1, None)):
                forward = self._forward(memory, history, padded([row[piece] for row in rows]))
                history = memory.hold(right_aligned(np.hstack([history, forward.nodes])))
        except Exception:  # the model's code, which may fail in any way, rejects this cache
            return False
        return agree(forward.next_tokens, expected, self.module.dtype)


def _passes(groups: Ints, counts: Ints) -> Iterator[tuple[Ints, int]]:
    """The rows of each pass through the model, and how many tokens each of them has."""
    labels = groups * (counts.max() + 1) + counts
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        count = int(counts[rows[0]])
        size = max(_POSITIONS_PER_PASS // count, 1)
        yield from ((rows[first : first + size], count) for first in range(0, len(rows), size))


def _distinct_rows(array: Ints) -> tuple[Ints, Ints]:
    """The first row of each kind, and each row's kind. The order is kept, for the cache's sake."""
    keys = np.ascontiguousarray(array).view(f"V{array.itemsize * array.shape[1]}").ravel()
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return np.unique(firsts[kinds], return_inverse=True)


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


@contextmanager
def _evaluating(parts: list[torch.nn.Module]) -> Iterator[None]:
    """Dropout off for the moment, in a model that is being trained."""
    training = [part for part in parts if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def _head_input(module: Any) -> Iterator[list[torch.Tensor]]:
    seen: list[torch.Tensor] = []
    head = module.get_output_embeddings()
    if head is None:
        yield seen
        return
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        yield seen


def _forward_keywords(module: Any) -> set[str]:
    inner = module.get_base_model() if hasattr(module, "peft_config") else module
    return set(inspect.signature(type(inner).forward).parameters)
