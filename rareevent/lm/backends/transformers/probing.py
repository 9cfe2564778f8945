"""The trial by which a model is given the fastest memory that is right for it."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from rareevent.arrays import Ints
from rareevent.lm.backends.transformers.facts import context_window, rescaling_length
from rareevent.lm.backends.transformers.memory import CopiedMemory, Memory, NoMemory
from rareevent.lm.backends.transformers.paged import PagedMemory, plain_layers
from rareevent.lm.engine.network import Forward, History, padded, right_aligned
from rareevent.lm.engine.transfers import is_out_of_memory

NewMemory = Callable[[torch.device], Memory]

_LONGEST_PROBED_WINDOW = 64
_ROWS = 3  # of each length; the middle one counts, since rounding can reroute a mixture of experts
_LEAST_TOLERANCE = 5e-4  # of the spread of a row's log probabilities
_NOISE_MARGIN = 4


class Trial:
    """Compares ways of reading a few random rows with a plain pass, allowing for its rounding."""

    def __init__(
        self,
        module: Any,
        device: torch.device,
        forward: Callable[[Memory, History, Ints], Forward],
    ) -> None:
        self._module, self._device, self._forward = module, device, forward
        self._config = module.config.get_text_config(decoder=True)
        self._rows = _probe_rows(self._config)
        self._expected = self._plain(self._rows)
        self.vocab_size = self._expected.shape[1]
        self._tolerance = _LEAST_TOLERANCE
        if module.dtype.itemsize <= 2 or device.type != "cpu":  # a GPU may multiply in TF32
            # Nudging the embeddings by a rounding error draws all the later ones afresh.
            with module.get_input_embeddings().register_forward_hook(_nudge):
                noise = self._distance(self._plain(self._rows))
            self._tolerance = max(_LEAST_TOLERANCE, _NOISE_MARGIN * noise)

    def check_rows_are_independent(self) -> None:
        """Other neighbours, in a batch of the same shape, must change next to nothing."""
        long = self._rows[:_ROWS]
        beside = [self._plain([*long, *(np.roll(row, k) // k for row in long)]) for k in (1, 2)]
        precise = self._module.dtype.itemsize > 2
        if _distances(*beside)[:_ROWS].median() > (
            _LEAST_TOLERANCE if precise else self._tolerance
        ):
            raise ValueError(
                "this model's logits depend on the other texts in a batch, as with dynamic int8 "
                "quantisation, so it has no one law to measure; use the model before that step, "
                "or quantise its weights alone"
            )

    def still_agrees(self) -> bool:
        return self._distance(self._plain(self._rows)) <= self._tolerance

    def choose_memory(self) -> tuple[NewMemory, Memory]:
        """The fastest kind that passes, and one of them that has been used."""
        for candidate in self._candidates():
            unpadded, both = candidate(self._device), candidate(self._device)
            if isinstance(both, PagedMemory):
                both.fewest_shared = 0
            if self._passes(unpadded, self._rows[:_ROWS]) and self._passes(both, self._rows):
                return candidate, unpadded
        new = partial(NoMemory, self._module.get_input_embeddings().weight[0].nbytes)
        return new, new(self._device)

    def _candidates(self) -> list[NewMemory]:
        layers, config = plain_layers(self._module.config), self._config
        if layers is None:
            return [CopiedMemory]
        # In these models padding goes wrong only at lengths that no short trial reaches.
        length_matters = rescaling_length(config) or getattr(config, "attention_chunk_size", None)
        options = product((False,) if length_matters else (True, False), (True, False))
        return [*(partial(PagedMemory, layers, *option) for option in options), CopiedMemory]

    def _passes(self, memory: Memory, rows: list[Ints]) -> bool:
        """Whether reading the rows in three pieces gives the expected logits."""
        try:
            prompts = self._forward(memory, History.none(len(rows)), padded([x[:-3] for x in rows]))
            history = History.after(right_aligned(prompts.nodes), np.arange(len(rows)))
            middle = self._forward(memory, history, padded([row[-3:-1] for row in rows]))
            history = History.after(history.prompts, history.origins, middle.nodes)
            last = self._forward(memory, history, padded([row[-1:] for row in rows]))
        except Exception as error:  # the model's code, which may fail in any way, rejects it
            if is_out_of_memory(error):
                raise
            return False
        return self._distance(last.next_tokens.logits()) <= self._tolerance

    def _plain(self, rows: list[Ints]) -> torch.Tensor:
        read = self._forward(NoMemory(0, self._device), History.none(len(rows)), padded(rows))
        read.next_tokens.entropy()  # refuses a model whose logits are NaN
        return read.next_tokens.logits()

    def _distance(self, found: torch.Tensor) -> float:
        distances = _distances(found, self._expected[: len(found)]).nan_to_num(torch.inf)
        return distances.unflatten(0, (-1, _ROWS)).median(1).values.max().item()


def _distances(found: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """The root mean square difference of each row's log probabilities, over their spread."""
    logs, expected_logs = (x.cpu().log_softmax(1).clamp(min=-30) for x in (found, expected))
    return (logs - expected_logs).square().mean(1).sqrt() / (expected_logs.std(1) + 1e-3)


def _nudge(_: Any, __: Any, states: torch.Tensor) -> torch.Tensor:
    signs = np.random.default_rng(0).choice([-1.0, 1.0], states.shape[-1])
    return states * torch.tensor(1 + torch.finfo(states.dtype).eps * signs).to(states)


def _probe_rows(config: Any) -> list[Ints]:
    """Rows of two lengths, the longer past any short attention window."""
    windows = (getattr(config, name, None) for name in ("sliding_window", "window_size"))
    short = (size for size in windows if isinstance(size, int) and size <= _LONGEST_PROBED_WINDOW)
    length = max([7, *(size + 5 for size in short)])
    length = max(
        min(length, context_window(config) or length, rescaling_length(config) or length), 4
    )
    tokens = np.random.default_rng(0).integers(config.vocab_size, size=(2 * _ROWS, length))
    return [*tokens[:_ROWS], *tokens[_ROWS:, : max(length - 3, 4)]]
