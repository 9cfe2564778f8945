"""Checkpoints on the hub or in a folder: opening them, here and on workers."""

import dataclasses
import hashlib
import multiprocessing
import os
import pickle
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import torch
from huggingface_hub import try_to_load_from_cache

if TYPE_CHECKING:
    from rareevent.lm.backends.transformers.network import TransformersNetwork

_opening = threading.Lock()


@dataclass(frozen=True)
class Source:
    """All that a worker needs to open the same model."""

    name: str
    revision: str | None
    dtype: torch.dtype | str
    device: str | None
    tokenizer: str | None = None
    weights: str | None = None

    def open(self) -> "TransformersNetwork":
        from transformers import AutoModelForCausalLM

        from rareevent.lm.backends.transformers.network import TransformersNetwork

        try:
            module, report = AutoModelForCausalLM.from_pretrained(
                self.name,
                revision=self.revision,
                dtype=self.dtype,
                trust_remote_code=False,
                output_loading_info=True,
            )
        except (OSError, ValueError) as error:
            raise ValueError(
                f"could not load a causal language model from {self.name!r}: check the name "
                f"(owner/model on the Hugging Face hub) or the folder. {error}"
            ) from error
        if report["missing_keys"]:
            raise ValueError(
                f"{self.name!r} lacks weights that a causal language model needs, such as "
                f"{min(report['missing_keys'])}; choose a checkpoint trained to generate text"
            )
        revision = self._commit()
        tokenizer = open_tokenizer(
            self.tokenizer or self.name, None if self.tokenizer else revision
        )
        module = module.to(self.device or _own_device())
        pinned = dataclasses.replace(self, revision=revision, weights=weights_digest(module))
        return TransformersNetwork(module, tokenizer, pinned)

    def _commit(self) -> str | None:
        """The commit that was just loaded from the hub, which its cache names a folder after."""
        if os.path.isdir(self.name):
            return None
        config = try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        return Path(config).parent.name if isinstance(config, str) else self.revision

    def reopen(self) -> "TransformersNetwork":
        """The model in this process, which opens it only once."""
        with _opening:
            return _reopened(self)


@lru_cache(maxsize=3)  # a model, its reference and a proposal
def _reopened(source: Source) -> "TransformersNetwork":
    network = source.open()
    if weights_digest(network.module) != source.weights:
        raise ValueError(f"{source.name!r} holds other weights on this worker; load it again")
    return network


@dataclass(frozen=True)
class _Copy:
    """A model that exists only in memory, on its way to a worker."""

    digest: bytes
    payload: list[bytes] = dataclasses.field(compare=False)


def copy_to_send(module: Any, tokenizer: Any) -> tuple[Any, ...]:
    """How to pickle a model that no checkpoint holds: whole, but rebuilt once in each worker."""
    payload = pickle.dumps(
        joblib.wrap_non_picklable_objects((module, tokenizer), keep_wrapper=False)
    )
    return _receive, (hashlib.sha256(payload).digest(), payload)


def _receive(digest: bytes, payload: bytes) -> "TransformersNetwork":
    with _opening:
        return _received(_Copy(digest, [payload]))


@lru_cache(maxsize=3)
def _received(copy: _Copy) -> "TransformersNetwork":
    from rareevent.lm.backends.transformers.network import TransformersNetwork

    return TransformersNetwork(*pickle.loads(copy.payload.pop()))


def _own_device() -> str:
    """The GPU, if there is one. Worker processes that see several take them in turn."""
    if not torch.cuda.is_available():
        return "cpu"
    number = getattr(multiprocessing.current_process(), "_identity", ())
    return f"cuda:{number[-1] % torch.cuda.device_count()}" if number else "cuda"


def open_tokenizer(name: str, revision: str | None = None) -> Any:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    problem = f"could not load a tokenizer from {name!r}; pass one as lm.load(model, tokenizer)"
    try:
        # For some families AutoTokenizer turns a custom tokenizer into the family's usual one.
        saved_as = get_tokenizer_config(name, revision=revision).get("tokenizer_class")
        is_custom = saved_as in {"PreTrainedTokenizerFast", "TokenizersBackend"}
        loader = PreTrainedTokenizerFast if is_custom else AutoTokenizer
        tokenizer = loader.from_pretrained(name, revision=revision, trust_remote_code=False)
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(f"{problem}. {error}") from error
    # A folder with no tokenizer files yields one that knows special tokens alone.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise ValueError(problem)
    return tokenizer


def absolute(name: str | os.PathLike[str]) -> str:
    """A folder's full path, which holds in a worker too; a hub name as it is."""
    path = os.path.expanduser(name)
    return os.path.abspath(path) if os.path.isdir(path) else os.fspath(name)


def weights_digest(module: Any) -> str:
    """A digest of a sample of every weight tensor, which any training step changes."""
    samples = [
        weight.detach().reshape(-1)[:: weight.numel() // 251 + 1].float()
        for weight in module.parameters()
    ]
    joined = torch.cat([sample.to(samples[0].device) for sample in samples])
    return hashlib.sha256(joined.cpu().numpy().tobytes()).hexdigest()[:16]
