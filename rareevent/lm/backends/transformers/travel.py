"""Models on their way to workers, each of which builds one once."""

import dataclasses
import hashlib
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import joblib

from rareevent.lm.backends.transformers.source import Source

Build = Callable[
    ..., Any
]  # makes a network of a model, its tokenizer, an adapter flag and a source

_opening = threading.Lock()


@dataclass(frozen=True)
class _Copy:
    """A model that exists only in memory. Its payload is dropped once it is opened."""

    digest: bytes
    payload: list[bytes] = dataclasses.field(compare=False)

    def open(self) -> tuple[Any, Any, None]:
        module, tokenizer = pickle.loads(self.payload.pop())
        return module, tokenizer, None


def by_name(build: Build, source: Source, adapter: bool) -> tuple[Any, ...]:
    return _arrive, (build, source, adapter)


def whole(build: Build, module: Any, tokenizer: Any, adapter: bool) -> tuple[Any, ...]:
    wrapped = joblib.wrap_non_picklable_objects((module, tokenizer), keep_wrapper=False)
    payload = pickle.dumps(wrapped)
    return _arrive, (build, _Copy(hashlib.sha256(payload).digest(), [payload]), adapter)


def _arrive(build: Build, origin: Source | _Copy, adapter: bool) -> Any:
    with _opening:
        return _opened(build, origin, adapter)


@lru_cache(maxsize=3)  # a model, its reference and a proposal
def _opened(build: Build, origin: Source | _Copy, adapter: bool) -> Any:
    return build(*origin.open(), adapter=adapter)
