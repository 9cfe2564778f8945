"""Tiny real transformers checkpoints, and exact answers by enumeration."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rareevent.lm.backends.transformers.loading import load
from rareevent.lm.observables.enumeration import enumerate_values

STOP = "</s>"  # token 0 of every tokenizer here
WINDOW = 3

_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA = _SIZES | {"intermediate_size": 24, "num_key_value_heads": 2}
_SHARED_KEYS = _LLAMA | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "head_dim": 4}
_SHARED_KEYS |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
_SHARED_KEYS |= {"sliding_window": WINDOW, "hidden_size_per_layer_input": 4}
_SHARED_KEYS |= {"vocab_size_per_layer_input": 16}
FAMILIES = {
    "gpt2": _SIZES,
    "gpt_neox": _SIZES | {"intermediate_size": 24, "hidden_size": 32},
    "gpt_neo": _SIZES | {"attention_types": [[["global", "local"], 1]], "window_size": WINDOW},
    "gptj": _SIZES | {"rotary_dim": 2},
    "opt": _SIZES | {"ffn_dim": 24, "word_embed_proj_dim": 16},
    "bloom": _SIZES,
    "mpt": _SIZES,
    "falcon": _SIZES,
    "phi": _LLAMA,
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 4},
    "mistral": _LLAMA | {"sliding_window": WINDOW},
    "mixtral": _LLAMA | {"num_local_experts": 3},
    "gemma2": _LLAMA | {"head_dim": 4, "sliding_window": WINDOW, "final_logit_softcapping": 2.0},
    "gemma3_text": _LLAMA | {"head_dim": 4, "sliding_window": WINDOW},
    "gemma3n_text": _SHARED_KEYS | {"laurel_rank": 2, "activation_sparsity_pattern": [0.0] * 4},
    "gemma4_text": _SHARED_KEYS | {"global_head_dim": 8},
    "cohere": _LLAMA | {"logit_scale": 0.5},
    "granite": _LLAMA | {"logits_scaling": 2.0},
    "lfm2": _LLAMA | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
    "jamba": _LLAMA
    | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 4}
    | {"num_experts_per_tok": 1, "use_mamba_kernels": False},
    "openai-gpt": _SIZES,
}


def tiny_tokenizer(kind="word"):
    """One of three kinds, each of 7 to 10 tokens, in which "sunset" has two spellings."""
    if kind == "word":  # tokens are joined by spaces
        names = [STOP, "the", "sun", "set", "sunset", ".", "<unk>"]
        backend = Tokenizer(models.WordLevel(_numbered(names), unk_token="<unk>"))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        specials = {"unk_token": "<unk>"}
    elif kind == "byte":  # the last two tokens are the bytes of an e with an acute accent
        names = [STOP, "Ġthe", "sun", "Ġsun", "set", "Ġsunset", ".", "Ġ", "Ã", "©"]
        backend = Tokenizer(models.Unigram([(name, -1.0) for name in names], unk_id=0))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        specials = {}
    else:  # like SentencePiece: a start token, a dropped first space and byte fallback
        names = [STOP, "<s>", "▁the", "▁sun", "set", "▁sunset", ".", "▁", "<0xC3>", "<0xA9>"]
        pieces = [(name, -1.0) for name in names]
        backend = Tokenizer(models.Unigram(pieces, unk_id=0, byte_fallback=True))
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
        backend.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 1)]
        )
        specials = {"bos_token": "<s>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=STOP, **specials)


def tiny_checkpoint(family="gpt2", tokenizer="word", seed=0, **config):
    """A transformers model with random weights large enough to matter, and its tokenizer."""
    tokenizer = tiny_tokenizer(tokenizer)
    settings = {"vocab_size": len(tokenizer), "eos_token_id": 0, "pad_token_id": None}
    settings |= {"bos_token_id": tokenizer.bos_token_id or 0}
    settings |= {"max_seq_len" if family == "mpt" else "max_position_embeddings": 64}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        settings = AutoConfig.for_model(family, **settings | FAMILIES[family] | config)
        module = AutoModelForCausalLM.from_config(settings).eval()
        for weight in module.parameters():
            if weight.ndim > 1:
                torch.nn.init.normal_(weight, std=0.25)
    return module, tokenizer


@cache
def tiny_model(family="gpt2", tokenizer="word", seed=0):
    return load(*tiny_checkpoint(family, tokenizer, seed))


def exact_values(model, prompt, observable, max_tokens):
    """The observable on every completion, and the completions' probabilities."""
    _, probabilities, values = enumerate_values(model, prompt, observable, max_tokens)
    return values, probabilities


def exact_mean(model, prompt, observable, max_tokens):
    values, probabilities = exact_values(model, prompt, observable, max_tokens)
    return probabilities @ values


def _numbered(names):
    return {name: token for token, name in enumerate(names)}
