"""A transformers generation config, as the options of a law."""

import math
from collections.abc import Mapping
from typing import Any

_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": None, "min_p": None}  # generate's defaults
_FOLLOWED = {"repetition_penalty", "stop_strings", "sequence_bias", "bad_words_ids"}
_FOLLOWED |= {"do_sample", "suppress_tokens", *_SAMPLING}
# Options that would change the law and have no counterpart here, with their neutral values.
_UNSUPPORTED = (
    dict.fromkeys(["num_beams", "guidance_scale", "typical_p"], 1)
    | dict.fromkeys(["no_repeat_ngram_size", "min_length", "min_new_tokens", "penalty_alpha"], 0)
    | dict.fromkeys(["epsilon_cutoff", "eta_cutoff"], 0)
    | dict.fromkeys(["top_h", "dola_layers", "begin_suppress_tokens", "watermarking_config"])
    | dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id"])
    | {"encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0}
    | {"exponential_decay_length_penalty": None}
)


def stated_options(config: Any) -> dict[str, Any]:
    """What a config, or a dict of its fields, says about the law."""
    fields = config if isinstance(config, Mapping) else vars(config)
    return {
        name: value
        for name, value in fields.items()
        if value not in (None, [], _UNSUPPORTED.get(name)) and name in {*_FOLLOWED, *_UNSUPPORTED}
    }


def law_options(config: Any) -> dict[str, Any]:
    """The law that ``generate`` follows under a config. Without ``do_sample`` it is greedy."""
    stated = stated_options(config)
    if unsupported := sorted(stated.keys() & _UNSUPPORTED.keys()):
        raise ValueError(
            f"the generation config sets {', '.join(unsupported)}, which no law here follows; "
            "give the other options one by one"
        )
    options = {name: stated.get(name, default) for name, default in _SAMPLING.items()}
    options["top_k"] = options["top_k"] or None
    options["top_p"] = None if options["top_p"] == 1 else options["top_p"]
    if not stated.get("do_sample"):
        options = _SAMPLING | {"top_k": 1}
    return options | {
        "repetition_penalty": stated.get("repetition_penalty", 1.0),
        "stop_strings": stated.get("stop_strings", ()),
        "token_bias": _token_bias(stated),
    }


def _token_bias(stated: dict[str, Any]) -> dict[int, float]:
    biases = stated.get("sequence_bias", [])
    banned = [*stated.get("bad_words_ids", []), *([x] for x in stated.get("suppress_tokens", []))]
    pairs = [*(biases.items() if isinstance(biases, Mapping) else biases)]
    pairs += [(tokens, -math.inf) for tokens in banned]
    if any(len(tokens) != 1 for tokens, _ in pairs):
        raise ValueError("the generation config biases a sequence of tokens, which no law follows")
    return {tokens[0]: bias for tokens, bias in pairs}
