"""A language model: a network, and the law under which it is sampled."""

import copy
import dataclasses
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from rareevent.arguments import as_count
from rareevent.arrays import Bools, Ints
from rareevent.lm.engine.law import Law
from rareevent.lm.engine.network import Network
from rareevent.lm.engine.prefixes import Prefixes, Setup
from rareevent.lm.engine.prompts import Prompt, Prompts, as_token_ids, encode_prompts, is_one_prompt
from rareevent.lm.engine.vocabulary import Vocabulary
from rareevent.runtime.description import describe
from rareevent.stats.result import printable


class Model:
    """A distribution over completions. Get one from ``load`` or ``TableModel``."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.law = Law()
        self.chat_options: dict[str, Any] = {}
        self.fixed_prompt: Ints | None = None
        self._home: str | None = None

    def with_law(self, *, generation_config: Any = None, **options: Any) -> Self:
        """The same network under another law; options that are not given keep their values.

        ``temperature``, ``top_k``, ``top_p``, ``min_p``, ``repetition_penalty`` and
        ``stop_strings`` are those of transformers. The others:

        presence_penalty, frequency_penalty: taken from the logit of a token that the completion
            holds: once, and once for each occurrence.
        token_bias: a number to add to the logit of each token, given by its id or its text.
        ignore_stop: treat stop tokens as ordinary ones.
        bias: a watermark.
        generation_config: True for the checkpoint's own, or a ``GenerationConfig``. It sets the
            options that ``generate`` would follow; those given here override it.
        """
        if generation_config not in (None, False):
            options = self.network.shipped_law(generation_config) | options
        law = dataclasses.replace(self.law, **options)
        biases = {self._token_id(token): float(bias) for token, bias in law.token_bias.items()}
        model = copy.copy(self)
        model.law = dataclasses.replace(law, token_bias=dict(sorted(biases.items())))
        if law.stop_strings and not len(model.stop_tokens):
            raise ValueError("stop_strings need a model with a stop token, and ignore_stop=False")
        return model

    def with_chat(self, **options: Any) -> Self:
        """The same model with options for its chat template: ``tools``, ``enable_thinking``."""
        model = copy.copy(self)
        model.chat_options = self.chat_options | options
        return model

    def with_prompt(self, prompt: Prompt) -> Self:
        """The same model, reading this prompt in place of any other: a proposal, or a reference."""
        if not is_one_prompt(prompt):
            raise ValueError("with_prompt takes one prompt")
        model = copy.copy(self)
        [model.fixed_prompt] = encode_prompts(self.vocabulary, prompt, self.chat_options)
        return model

    def prompts_read(self, prompts: list[Ints]) -> list[Ints]:
        return prompts if self.fixed_prompt is None else [self.fixed_prompt] * len(prompts)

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
    def home(self) -> str:
        """The kind of device that it has in the user's process, which a worker's may not be."""
        return self._home or self.device.type

    @property
    def rewinds(self) -> bool:
        """Whether going back to an earlier position keeps the cache up to there."""
        return self.network.rewinds

    @property
    def stop_tokens(self) -> Ints:
        return np.array(() if self.law.ignore_stop else self.network.stop_tokens, dtype=np.int64)

    @cached_property
    def is_stop(self) -> Bools:
        """For each token, whether it ends a completion."""
        stops = np.zeros(self.vocab_size, dtype=bool)
        stops[self.stop_tokens] = True
        return stops

    @property
    def settings(self) -> dict[str, Any]:
        """The network's identity and the law's options, as a result records them."""
        stops = {"stop_tokens": list(self.network.stop_tokens)}
        chat = {"chat": describe(self.chat_options)} if self.chat_options else {}
        fixed = {} if self.fixed_prompt is None else {"prompt": self.fixed_prompt.tolist()}
        lists = {"device": self.home} if self.law.bias and self.home != "cpu" else {}
        return self.network.describe() | stops | self.law.settings | chat | fixed | lists

    @property
    def remarks(self) -> dict[str, str]:
        """What a printed result says about the model."""
        return {"law": str(self.law)} | self.network.remarks(self.law)

    def describe(self) -> dict[str, Any]:
        return self.settings

    def summary(self) -> str:
        """The model with its law, precision, device and cache."""
        lines = [repr(self), *(f"{label}: {text}" for label, text in self.remarks.items())]
        return printable("\n".join(lines))

    def start(self, prompt: Prompts, max_tokens: int) -> Prefixes:
        """An empty completion of each prompt, once ``max_tokens`` more are known to fit."""
        max_tokens = as_count("max_tokens", max_tokens)
        prompts = self.prompts_read(encode_prompts(self.vocabulary, prompt, self.chat_options))
        for length in sorted(set(map(len, prompts)), reverse=True):
            self.network.check_length(length, max_tokens)
        return Prefixes.empty(self, prompts, Setup(max_tokens))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_home": self.home}

    def __copy__(self) -> Self:
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        vars(model).pop("is_stop", None)
        return model

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.law.changes.items())
        return f"<{type(self).__name__} {self.network.describe()['name']}{options}>"

    def _token_id(self, token: int | str) -> int:
        ids = self.vocabulary.encode(token) if isinstance(token, str) else [token]
        if len(ids) != 1:
            raise ValueError(f"token_bias takes single tokens, but {token!r} has {len(ids)}")
        return int(as_token_ids("token_bias", ids, self.vocabulary)[0])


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
