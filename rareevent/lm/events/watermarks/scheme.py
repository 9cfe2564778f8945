"""The bias that favours green tokens."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from rareevent.arguments import as_count, as_fraction, as_number, check_choice
from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.watermarks.green_lists import Recipe, colours, green_lists


@dataclass(frozen=True, kw_only=True)
class Watermark:
    """The scheme of Kirchenbauer et al. (2023): ``model.with_law(bias=watermark)`` applies it.

    The previous token and ``key`` seed a list of ``green_share`` of the vocabulary, whose logits
    gain ``bias``. The defaults give the lists and the law of transformers' ``lefthash``.

    before_temperature: add the bias before temperature and truncation, as Kirchenbauer's own
        code does.
    vocabulary_size: the number of tokens that are shuffled, by default the number of logits.
        Kirchenbauer's code takes the tokenizer's size.
    device: where torch shuffles them, by default the model's device. CPU and CUDA lists differ.
    """

    green_share: float = 0.25
    bias: float = 2.0
    key: int = 15485863
    before_temperature: bool = False
    vocabulary_size: int | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        as_fraction("green_share", self.green_share)
        as_count("key", self.key, at_least=0)
        if not math.isfinite(as_number("bias", self.bias)):
            raise ValueError(
                f"bias must be finite, got {self.bias}; 100 all but forbids red tokens"
            )
        if self.vocabulary_size is not None:
            as_count("vocabulary_size", self.vocabulary_size)
        if self.device is not None:
            check_choice("the device's type", str(self.device).split(":")[0], ("cpu", "cuda"))

    @property
    def class_bias(self) -> Floats:
        return np.array([0.0, self.bias, 0.0, self.bias])

    def classes(self, prefixes: Prefixes) -> TokenClasses:
        """For each row, whether a next token is red or green, and whether it is a stop token."""
        stops = tuple(prefixes.model.stop_tokens.tolist())
        return colours(self._recipe(prefixes.model), stops, tuple(prefixes.last_tokens.tolist()))

    def is_green(self, model: Model, previous: Ints, tokens: Ints) -> Bools:
        """Whether each token is on the green list of the token before it."""
        lists = green_lists(self._recipe(model))
        return lists.contain(np.ravel(previous), np.ravel(tokens)).reshape(np.shape(tokens))

    def shuffle(self, model: Model) -> tuple[int, str]:
        """How many tokens are shuffled for this model, and on what kind of device."""
        kind = torch.device(self.device or model.home).type
        return int(self.vocabulary_size or model.vocab_size), kind

    def _recipe(self, model: Model) -> Recipe:
        shuffled, kind = self.shuffle(model)
        if shuffled > model.vocab_size:
            raise ValueError(
                f"vocabulary_size={shuffled:,} is more than the model's {model.vocab_size:,} logits"
            )
        if kind == "cuda" and not torch.cuda.is_available():
            raise ValueError("this watermark's lists are shuffled on CUDA, and no GPU is here")
        place = model.device if kind == model.device.type else torch.device(kind)
        green = int(shuffled * self.green_share)
        return Recipe(int(self.key), green, shuffled, model.vocab_size, place, model.device)
