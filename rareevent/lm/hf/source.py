"""Checkpoints on the hub or in a folder: opening them, here and on workers."""

import dataclasses
import hashlib
import os
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from rareevent.lm.hf.network import TransformersNetwork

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

        from rareevent.lm.hf.network import TransformersNetwork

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
        revision = getattr(module.config, "_commit_hash", None) or self.revision
        tokenizer = open_tokenizer(
            self.tokenizer or self.name, None if self.tokenizer else revision
        )
        module = module.to(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        pinned = dataclasses.replace(self, revision=revision, weights=weights_digest(module))
        return TransformersNetwork(module, tokenizer, pinned)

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


def open_tokenizer(name: str, revision: str | None = None) -> Any:
    from transformers import AutoTokenizer

    problem = f"could not load a tokenizer from {name!r}; pass one as lm.load(model, tokenizer)"
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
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
