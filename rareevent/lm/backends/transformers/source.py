"""Checkpoints and adapters on the hub or in a folder."""

import dataclasses
import json
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils import find_adapter_config_file

from rareevent.lm.backends.transformers import devices
from rareevent.lm.backends.transformers.weights import full_digest

_ACCESS = {"token", "cache_dir", "local_files_only", "proxies", "subfolder"}
# Options that say where a model is found or put, and so are no part of what it computes.
_PLACES = _ACCESS | {"device_map", "max_memory", "offload_folder", "trust_remote_code"}


@dataclass(frozen=True)
class Source:
    """All that a worker needs to open the same model."""

    name: str
    revision: str | None
    dtype: torch.dtype | str | None  # None is float32 where that fits
    device: str | None
    tokenizer: str | None
    options: dict[str, Any] = dataclasses.field(hash=False, repr=False)  # for from_pretrained
    weights: str | None = None
    weight_bytes: int = 0
    lacked_room: bool = False  # for float32

    def open(self) -> tuple[Any, Any, "Source"]:
        """The model, its tokenizer, and this source pinned to what was loaded."""
        try:
            base = self._adapted_base()
            module, report, lacked_room = self._load(base)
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
        pinned = dataclasses.replace(
            self,
            revision=self._commit("adapter_config.json" if base else "config.json"),
            dtype=module.dtype,
            weights=full_digest(module),
            weight_bytes=module.get_memory_footprint(),
            lacked_room=lacked_room or self.lacked_room,
        )
        if self.weights not in (None, pinned.weights):
            raise ValueError(f"{self.name!r} holds other weights on this worker; load it again")
        return module, pinned._open_tokenizer(base), pinned

    @property
    def changes(self) -> dict[str, str]:
        """The loading options that may change the model's logits."""
        return {key: str(value) for key, value in self.options.items() if key not in _PLACES}

    @property
    def _access(self) -> dict[str, Any]:
        return {key: value for key, value in self.options.items() if key in _ACCESS}

    def _adapted_base(self) -> str | None:
        """The name of the base model, if this source holds an adapter."""
        file = find_adapter_config_file(self.name, revision=self.revision, **self._access)
        if file is None:
            return None
        if find_spec("peft") is None:
            raise ImportError(f"{self.name!r} holds an adapter, which needs: pip install peft")
        whole = Path(self.name, "config.json").exists()
        return self.name if whole else json.loads(Path(file).read_text())["base_model_name_or_path"]

    def _load(self, base: str | None) -> tuple[Any, Any, bool]:
        options = {"trust_remote_code": False} | self.options
        if "device_map" not in options:
            place = torch.device(self.device or devices.own_device(self.weight_bytes))
            gpus = [] if place.type == "cpu" else [place]
            options |= {"device_map": place} if gpus else {}
        else:
            gpus = [] if str(options["device_map"]) in ("cpu", "None") else devices.visible_gpus()
        lacks_room = self.dtype is None and bool(gpus) and not self._fits_in_float32(base, gpus)
        module, report = AutoModelForCausalLM.from_pretrained(
            self.name,
            revision=self.revision,
            dtype=self.dtype or ("auto" if lacks_room else torch.float32),
            output_loading_info=True,
            **options,
        )
        return module, report, lacks_room

    def _fits_in_float32(self, base: str | None, gpus: list[torch.device]) -> bool:
        remote = {"trust_remote_code": self.options.get("trust_remote_code", False)}
        revision = None if base else self.revision
        config = AutoConfig.from_pretrained(
            base or self.name, revision=revision, **remote, **self._access
        )
        if "quantization_config" in {*self.options, *vars(config)}:
            return False
        with torch.device("meta"):
            count = AutoModelForCausalLM.from_config(config, **remote).num_parameters()
        return devices.fits(4 * count, gpus)

    def _commit(self, file: str) -> str | None:
        """The commit that was just loaded from the hub, which its cache names a folder after."""
        if os.path.isdir(self.name):
            return None
        cache = self.options.get("cache_dir")
        path = try_to_load_from_cache(self.name, file, cache, self.revision)
        return Path(path).parent.name if isinstance(path, str) else self.revision

    def _open_tokenizer(self, base: str | None) -> Any:
        remote = {"trust_remote_code": self.options.get("trust_remote_code", False)}
        if self.tokenizer:
            return open_tokenizer(self.tokenizer, None, **remote, **self._access)
        if base and not get_tokenizer_config(self.name, revision=self.revision, **self._access):
            return open_tokenizer(base, None, **remote, **self._access)
        return open_tokenizer(self.name, self.revision, **remote, **self._access)


def open_tokenizer(name: str, revision: str | None = None, **options: Any) -> Any:
    problem = f"could not load a tokenizer from {name!r}; pass one as lm.load(model, tokenizer)"
    options = {"revision": revision, "trust_remote_code": False} | options
    try:
        # For some families AutoTokenizer turns a custom tokenizer into the family's usual one.
        saved_as = get_tokenizer_config(name, **options).get("tokenizer_class")
        is_custom = saved_as in {"PreTrainedTokenizerFast", "TokenizersBackend"}
        loader = PreTrainedTokenizerFast if is_custom else AutoTokenizer
        tokenizer = loader.from_pretrained(name, **options)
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
