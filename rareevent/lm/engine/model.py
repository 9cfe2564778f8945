"""A language model: a network, and the law under which it is sampled."""

import copy
import dataclasses
from typing import Any, Self

import numpy as np
import torch

from rareevent.arguments import as_count
from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.law import Law
from rareevent.lm.engine.network import Network
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.engine.prompts import Prompts, encode_prompts
from rareevent.lm.engine.vocabulary import Vocabulary


class Model:
    """A distribution over completions. Get one from ``load`` or ``TableModel``."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.law = Law()

    def with_law(self, **options: Any) -> Self:
        """The same network under another law; options that are not given keep their values.

        The options are ``temperature``, ``top_k``, ``top_p``, ``ignore_stop`` (treat stop tokens
        as ordinary ones) and ``bias`` (a watermark).
        """
        model = copy.copy(self)
        model.law = dataclasses.replace(self.law, **options)
        return model

    @property
    def vocabulary(self) -> Vocabulary:
        return self.network.vocabulary

    @property
    def vocab_size(self) -> int:
        """The number of logits, which may exceed the number of tokens."""
        return self.vocabulary.size

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def rewinds(self) -> bool:
        """Whether going back to an earlier position keeps the cache up to there."""
        return self.network.rewinds

    @property
    def stop_tokens(self) -> Ints:
        return np.array(() if self.law.ignore_stop else self.network.stop_tokens, dtype=np.int64)

    @property
    def is_stop(self) -> Bools:
        """For each token, whether it ends a completion."""
        stops = np.zeros(self.vocab_size, dtype=bool)
        stops[self.stop_tokens] = True
        return stops

    @property
    def settings(self) -> dict[str, Any]:
        """The network's identity and the law's options, as a result records them."""
        stops = {"stop_tokens": list(self.network.stop_tokens)}
        return self.network.describe() | stops | self.law.settings

    def describe(self) -> dict[str, Any]:
        return self.settings

    def batch_size(self, length: int) -> int:
        """How many sequences of ``length`` tokens to run at once."""
        return self.network.batch_size(length)

    def start(self, prompt: Prompts, max_tokens: int) -> Prefixes:
        """An empty completion of each prompt, once ``max_tokens`` more are known to fit."""
        max_tokens = as_count("max_tokens", max_tokens)
        prompts = encode_prompts(self.vocabulary, prompt)
        for length in sorted(set(map(len, prompts)), reverse=True):
            self.network.check_length(length, max_tokens)
        return Prefixes.empty(self, prompts)

    def __repr__(self) -> str:
        default = Law().settings
        changed = {
            name: value for name, value in self.law.settings.items() if value != default[name]
        }
        options = "".join(f", {name}={value!r}" for name, value in changed.items())
        return f"<{type(self).__name__} {self.network.describe()['name']}{options}>"


def check_companion(role: str, other: Model, start: Prefixes, max_tokens: int) -> None:
    """Refuse a second model that cannot read the same completions."""
    check_model(f"the {role}", other)
    start.model.vocabulary.check_same(other.vocabulary, role)
    other.start(max(start.prompt_ids, key=len), max_tokens)


def check_model(name: str, model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            f"{name} must come from lm.load(...) or lm.TableModel(...), got {type(model).__name__}"
        )
