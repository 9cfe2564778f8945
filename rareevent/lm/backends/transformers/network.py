"""A transformers causal model as a network. The model itself is never changed."""

import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from rareevent.arrays import Ints
from rareevent.lm.backends.cpu.layers import FastLayers
from rareevent.lm.backends.cpu.logit_pass import pass_for
from rareevent.lm.backends.transformers import devices, facts, objects, travel
from rareevent.lm.backends.transformers.generation_config import law_options, stated_options
from rareevent.lm.backends.transformers.memory import Memory, NoMemory
from rareevent.lm.backends.transformers.probing import Trial
from rareevent.lm.backends.transformers.source import Source
from rareevent.lm.backends.transformers.weights import full_digest, sampled_digest
from rareevent.lm.engine.law import Law
from rareevent.lm.engine.network import PAD, Forward, History, Network, distinct_rows
from rareevent.lm.engine.next_tokens import NextTokens, take_rows
from rareevent.lm.engine.transfers import is_out_of_memory, to_device
from rareevent.lm.engine.vocabulary import TokenizerVocabulary


class _Output(NamedTuple):
    logits: torch.Tensor  # (rows, vocabulary), at each row's last position
    hidden: torch.Tensor
    cache: Any


class TransformersNetwork(Network):
    """Runs the model's own forward pass, with the fastest memory that reproduces a plain pass."""

    def __init__(
        self, module: Any, tokenizer: Any, source: Source | None = None, *, adapter: bool = True
    ) -> None:
        self.module, self._source, self._uses_adapter = module, source, adapter
        self._config = module.config.get_text_config(decoder=True)
        self._keywords = set(inspect.signature(type(objects.unwrapped(module)).forward).parameters)
        self._layers, self._lock = FastLayers(module), threading.RLock()
        self._current: Callable[[], Memory | None] = lambda: None
        self._look_again()
        self._adapters_at_load = self._active_adapters()
        trial = Trial(module, self.device, self._forward)
        trial.check_rows_are_independent()
        if self._layers.refresh() and not trial.still_agrees():
            self._layers.withdraw()
        self._new_memory, tried = trial.choose_memory()
        self.rewinds, self._cache, self._footprint = tried.rewinds, tried.kind, tried.footprint()
        self.context_window = facts.context_window(self._config)
        self.stop_tokens = facts.stop_tokens(module, tokenizer, trial.vocab_size)
        start = facts.start_token(self._config, tokenizer, self.stop_tokens, trial.vocab_size)
        self.vocabulary: TokenizerVocabulary = TokenizerVocabulary(
            tokenizer, trial.vocab_size, start
        )

    def forward(self, history: History, tokens: Ints) -> Forward:
        with self._lock:
            if not history.prompts.size:  # a new prompt: the model may have changed since the last
                self._look_again()
                self._layers.refresh()
            memory = self._current()
            if memory is None:
                memory = self._new_memory(self.device)
                self._current = weakref.ref(memory)
            return self._forward(memory, history, tokens)

    def hold(self, nodes: Ints) -> Ints:
        if not nodes.size:
            return nodes
        with self._lock:
            memory = self._current()
            return nodes if memory is None else memory.hold(nodes)

    def plain_logits(self, sequence: Ints) -> torch.Tensor:
        """``(positions, vocabulary)`` logits from an ordinary pass, which autograd can follow."""
        with self._lock, self._reading():
            ids = to_device(sequence[None], self.device)
            return self.module(input_ids=ids, use_cache=False).logits[0]

    def check_length(self, prompt_length: int, max_tokens: int) -> None:
        super().check_length(prompt_length, max_tokens)
        edge = facts.rescaling_length(self._config)
        if edge is not None and prompt_length <= edge < prompt_length + max_tokens - 1:
            raise ValueError(
                f"this model rescales all positions once a text passes {edge} tokens, which voids "
                f"its cache; keep the prompt's {prompt_length} tokens plus max_tokens within that"
            )

    def batch_size(
        self, max_tokens: int, prompt_lengths: Sequence[int] = (), share: float = 1.0
    ) -> int:
        places = {self.device, *(weight.device for weight in self.module.parameters())}
        return devices.fitting_rows(
            self._footprint,
            self.vocabulary.size,
            places,
            max_tokens=max_tokens,
            prompt_lengths=prompt_lengths,
            share=share,
        )

    def describe(self) -> dict[str, Any]:
        source = self._source
        adapted = {"adapters": self._active_adapters()} if self._adapter_layers else {}
        loading = {"loading": source.changes} if source and source.changes else {}
        return {
            "name": source.name
            if source
            else self.module.config.name_or_path or type(self.module).__name__,
            "revision": source and source.revision,
            "weights": sampled_digest(self.module),
            "dtype": self._dtype,
            **adapted,
            **loading,
        }

    def digest(self) -> str:
        return full_digest(self.module) + "".join(self._active_adapters())

    def shipped_law(self, config: Any = True) -> dict[str, Any]:
        config = self.module.generation_config if config is True else config
        stops = config.get("eos_token_id") if isinstance(config, Mapping) else config.eos_token_id
        possible = {x for x in np.ravel(() if stops is None else stops) if x < self.vocabulary.size}
        if possible and possible != set(self.stop_tokens):
            raise ValueError(
                "this generation config has other stop tokens than the model; set "
                "model.generation_config before lm.load"
            )
        return law_options(config)

    def remarks(self, law: Law) -> dict[str, str]:
        text = f"{self._dtype} on {self.device}, cache: {self._cache}"
        if self._source and self._source.lacked_room:
            text += "; in the checkpoint's dtype, since it is quantised or too large for float32"
        remarks = {"network": text}
        stated = stated_options(getattr(self.module, "generation_config", None) or {})
        with suppress(ValueError):  # no law follows it, so this one does not
            if stated and Law(**law_options(stated), bias=law.bias) == law:
                return remarks
        if stated:
            shipped = ", ".join(f"{name}={value!r:.60}" for name, value in stated.items())
            remarks["the checkpoint's own law differs"] = f"{shipped} (generation_config=True)"
        return remarks

    def check_distinct(self, other: Network, same_law: bool) -> None:
        if other is self or not isinstance(other, TransformersNetwork):
            return
        learns_prompt = any(hasattr(each.module, "prompt_encoder") for each in (self, other))
        same = objects.unwrapped(self.module) is objects.unwrapped(other.module)
        same &= self.module is other.module or not learns_prompt
        meant_to_differ = same_law or self._adapters_at_load != other._adapters_at_load
        if same and self._uses_adapter == other._uses_adapter and meant_to_differ:
            raise ValueError(
                "both models are one live object, which is read as it stands now; for the base of "
                "an adapter use lm.load(model, adapter=False), and for a frozen reference "
                "lm.load(copy.deepcopy(model))"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        source, unswitched = self._source, self._active_adapters() == self._adapters_at_load
        if source is not None and unswitched and source.weights == full_digest(self.module):
            return travel.by_name(type(self), source, self._uses_adapter)
        return travel.whole(type(self), self.module, self.vocabulary.tokenizer, self._uses_adapter)

    @property
    def _dtype(self) -> str:
        return str(self.module.dtype).removeprefix("torch.")

    def _look_again(self) -> None:
        self.device, self._parts = devices.input_device(self.module), list(self.module.modules())
        if self.device.type == "mps":
            devices.check_device(self.device)
        self._adapter_layers = objects.adapter_layers(self._parts)
        if not self._uses_adapter:
            objects.check_base_is_intact(self.module, self._adapter_layers)

    def _active_adapters(self) -> list[str]:
        return objects.active_adapters(self._adapter_layers) if self._uses_adapter else []

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Dropout off for the moment, and the adapters too if the base is meant."""
        hidden = [] if self._uses_adapter else self._adapter_layers
        with (
            objects.switched(self._parts, "training", False),
            objects.switched(hidden, "_disable_adapters", True),
        ):
            yield

    def _forward(self, memory: Memory, history: History, tokens: Ints) -> Forward:
        # A node fixes all that came before it, except where nodes are bare tokens.
        parents = history.joined() if isinstance(memory, NoMemory) else history.last[:, None]
        distinct, copies = distinct_rows(np.hstack([parents, tokens]))
        history, tokens = history.select(distinct), tokens[distinct]
        nodes = memory.hold(np.full(tokens.shape, PAD, dtype=np.int64))
        outputs, order, work = [], [], 0
        no_autocast = torch.autocast(self.device.type, enabled=False)
        with torch.inference_mode(), no_autocast, self._reading(), self._layers.installed():
            for rows, (read, output, positions) in self._passes(memory, history, tokens):
                nodes[rows, : read.shape[1]] = read
                outputs.append(output)
                order.append(rows)
                work += positions
        logits, hidden = (_joined([output[part] for output in outputs]) for part in (0, 1))
        next_tokens = NextTokens.from_logits(logits, partial(take_rows, hidden), pass_for(logits))
        places = np.argsort(np.concatenate(order))
        return Forward(memory.hold(nodes[copies]), next_tokens.select(places[copies]), work, memory)

    def _passes(self, memory: Memory, history: History, tokens: Ints) -> Iterator[tuple[Ints, Any]]:
        """Rows that can be read together, and what that gave; fewer at once if memory runs out."""
        counts = (tokens != PAD).sum(axis=1)
        labels = memory.groups(history) * (counts.max() + 1) + counts
        for label in np.unique(labels):
            waiting = np.flatnonzero(labels == label)
            count = int(counts[waiting[0]])
            while len(waiting):
                rows = waiting[: max(memory.pass_positions // count, 1)]
                try:
                    read = memory.read(self._run, history.select(rows), tokens[rows, :count])
                except (MemoryError, RuntimeError) as error:
                    if not (is_out_of_memory(error) and memory.retreat(len(rows), count)):
                        raise
                else:
                    waiting = waiting[len(rows) :]
                    yield rows, read

    def _run(self, tokens: Ints, **keywords: Any) -> _Output:
        keywords = {
            name: to_device(value, self.device) if isinstance(value, np.ndarray) else value
            for name, value in (keywords | {"logits_to_keep": 1}).items()
            if name in self._keywords or name not in {"logits_to_keep", "position_ids"}
        }
        ids = to_device(tokens, self.device)
        with _head_input(self.module) as seen:
            output = self.module(input_ids=ids, return_dict=True, **keywords)
        logits = output.logits[:, -1].float().contiguous().to(self.device)
        hidden = seen[-1][:, -1].contiguous() if seen else logits[:, :0]
        return _Output(logits, hidden, output.get("cache"))


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


@contextmanager
def _head_input(module: Any) -> Iterator[list[torch.Tensor]]:
    seen: list[torch.Tensor] = []
    head = module.get_output_embeddings()
    if head is None:
        yield seen
        return
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        yield seen
