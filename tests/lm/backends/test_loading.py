"""Models as people have them: in half precision, adapted, dispatched or quantised."""

import copy
import pickle

import accelerate
import numpy as np
import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

import rareevent
from rareevent import lm
from rareevent.lm.backends.transformers import devices, paged
from rareevent.lm.backends.transformers.memory import Footprint
from rareevent.lm.backends.transformers.source import Source
from tests.lm.tiny_models import tiny_checkpoint, tiny_model

QUESTION = {"max_tokens": 4, "samples": 40, "rng": 0}
LORA = {"r": 2, "target_modules": ["q_proj", "v_proj"], "init_lora_weights": False}


def probabilities(model):
    return model.start("the sun", 3).extend([[2, 3]]).next_tokens().probabilities()


def kl(model, reference):
    return lm.expectation(model, "the", lm.KL(reference), **QUESTION).value


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama")
    for part in tiny_checkpoint("llama"):
        part.save_pretrained(path)
    return path


def test_a_half_precision_policy_is_used_as_it_stands():
    module, tokenizer = tiny_checkpoint("llama")
    policy, frozen = lm.load(module.half(), tokenizer), lm.load(module, tokenizer, dtype="float32")
    assert policy.network.module is module and module.dtype == torch.float16
    before = kl(policy, frozen)
    module.lm_head.weight.data[1] += 1
    assert before < 1e-3 < 0.01 < kl(policy, frozen)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gptj"])
def test_a_converted_copy_has_the_logits_of_from_pretrained(family, tmp_path):
    module, tokenizer = tiny_checkpoint(family)
    module.save_pretrained(tmp_path)
    expected = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    found = lm.load(module, tokenizer, dtype="bfloat16")
    ids = np.arange(60) % 7
    assert torch.equal(found.network.plain_logits(ids), expected(torch.tensor(ids[None])).logits[0])
    assert module.dtype == torch.float32 and "bfloat16 on cpu, cache: paged" in found.summary()


def test_a_broken_cache_is_still_found_in_half_precision(monkeypatch):
    monkeypatch.setattr(paged._PagedLayer, "get_seq_length", lambda _: 0)
    model = lm.load(*tiny_checkpoint(), dtype="bfloat16")
    assert "cache: the model's own" in model.summary()


def test_the_base_of_an_adapter_model_can_be_named():
    module, tokenizer = tiny_checkpoint("llama")
    base = lm.load(copy.deepcopy(module), tokenizer)
    adapted = peft.get_peft_model(module, peft.LoraConfig(**LORA))
    trainable = [weight.requires_grad for weight in adapted.parameters()]
    policy, reference = (lm.load(adapted, tokenizer, adapter=flag) for flag in (True, False))
    assert kl(policy, reference) == pytest.approx(kl(policy, base), rel=1e-4)
    assert kl(policy, reference) > 1e-3 and policy.settings != reference.settings
    assert [weight.requires_grad for weight in adapted.parameters()] == trainable
    sent = pickle.loads(pickle.dumps(reference))
    np.testing.assert_allclose(probabilities(sent), probabilities(base), atol=1e-6)

    with adapted.disable_adapter():
        live = lm.load(adapted, tokenizer)
    for same in (live, live.with_law(temperature=2), lm.load(module, tokenizer)):
        with pytest.raises(ValueError, match=r"one live object.*adapter=False"):
            kl(policy, same)
    adapted.merge_adapter()
    with pytest.raises(ValueError, match="merged"):
        kl(policy, reference)


def test_adapters_load_from_their_folder_and_after_add_adapter(folder, tmp_path):
    adapted = AutoModelForCausalLM.from_pretrained(folder)
    adapted.add_adapter(peft.LoraConfig(**LORA))
    expected, base = probabilities(lm.load(adapted)), probabilities(lm.load(folder))
    assert not np.allclose(expected, base, atol=1e-3)
    adapted.save_pretrained(tmp_path)
    saved = lm.load(tmp_path)
    for model in (saved, pickle.loads(pickle.dumps(saved))):
        np.testing.assert_allclose(probabilities(model), expected, atol=1e-6)
    np.testing.assert_allclose(probabilities(lm.load(tmp_path, adapter=False)), base, atol=1e-6)
    assert saved.network.rewinds and saved.settings["adapters"] == ["default"]


def test_dispatched_and_offloaded_models_are_never_changed(folder, tmp_path):
    places = {"model.embed_tokens": "cpu", "model.layers": "disk", "model.norm": "cpu"}
    places |= {"model.rotary_emb": "cpu", "lm_head": "cpu"}
    module, tokenizer = tiny_checkpoint("llama")
    whole = lm.load(copy.deepcopy(module.half()), tokenizer)
    accelerate.dispatch_model(module, places, offload_dir=tmp_path / "object")
    model = lm.load(module, tokenizer)
    np.testing.assert_array_equal(probabilities(model), probabilities(whole))
    assert (model.settings, model.network.digest()) == (whole.settings, whole.network.digest())
    with pytest.raises(ValueError, match="dispatched"):
        lm.load(module, tokenizer, dtype="float32")
    assert module.dtype == torch.float16

    named = lm.load(folder, device_map=places, offload_folder=tmp_path / "name")
    assert any(weight.is_meta for weight in named.network.module.parameters())
    assert kl(named, lm.load(folder)) == pytest.approx(0, abs=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_a_model_whose_logits_depend_on_the_batch_is_refused():
    module, tokenizer = tiny_checkpoint("llama")
    with pytest.raises(ValueError, match="depend on the other texts"):
        lm.load(torch.ao.quantization.quantize_dynamic(module, {torch.nn.Linear}), tokenizer)


def test_heads_padded_differently_are_compared_over_the_tokens_that_exist():
    checkpoints = [tiny_checkpoint(seed=size, vocab_size=size) for size in (12, 16)]
    padded = [lm.load(*checkpoint) for checkpoint in checkpoints]
    for module, _ in (checkpoints := copy.deepcopy(checkpoints)):
        module.resize_token_embeddings(7)
    cut = [lm.load(*checkpoint) for checkpoint in checkpoints]
    assert kl(*padded) == pytest.approx(kl(*cut), rel=1e-4)
    assert kl(*padded[::-1]) == pytest.approx(kl(*cut[::-1]), rel=1e-4)


def test_one_changed_weight_makes_another_model(tmp_path):
    module, tokenizer = tiny_checkpoint(hidden_size=64)
    model, options = lm.load(module, tokenizer), {"max_tokens": 4, "samples": 40}
    first = lm.expectation(model, "the", lm.Entropy(), **options, checkpoint=tmp_path / "run")
    rareevent.pool([first, lm.expectation(model, "the", lm.Entropy(), **options)])
    module.transformer.h[0].mlp.c_fc.weight.data[0, 1] += 1e-6
    second = lm.expectation(model, "the", lm.Entropy(), **options)
    assert first.provenance.settings == second.provenance.settings  # the short digest misses it
    with pytest.raises(ValueError, match="weights"):
        rareevent.pool([first, second])
    with pytest.raises(rareevent.CheckpointError):
        lm.expectation(model, "the", lm.Entropy(), **options, checkpoint=tmp_path / "run")


def test_a_result_states_its_law_and_that_the_checkpoint_has_another():
    module, tokenizer = tiny_checkpoint()
    module.generation_config.update(do_sample=True, temperature=0.6, top_k=0)
    model = lm.load(module, tokenizer, min_p=0.1)
    text = lm.expectation(model, "the", lm.Entropy(), **QUESTION).summary()
    assert "law: temperature=1.0, min_p=0.1" in text and "differs: " in text and "=0.6" in text
    shipped = model.with_law(generation_config=True).summary()
    assert "law: temperature=0.6" in shipped and "differs" not in shipped


def starve(module, most_rows):
    def check(_, inputs):
        if len(inputs[0]) > most_rows:
            raise torch.OutOfMemoryError("CUDA out of memory")

    # Late in the pass, so that the cache is left half written.
    return module.get_output_embeddings().register_forward_pre_hook(check)


@pytest.mark.parametrize("family", ["llama", "mamba"])
def test_running_out_of_memory_changes_no_result(family):
    module, tokenizer = tiny_checkpoint(family)
    expected = lm.sample(lm.load(module, tokenizer), "the", **QUESTION)
    starve(module, 2)
    model = lm.load(module, tokenizer)
    assert model.rewinds == (family == "llama")
    np.testing.assert_array_equal(lm.sample(model, "the", **QUESTION).tokens, expected.tokens)


def test_running_out_of_memory_in_the_trial_is_not_taken_for_a_bad_cache(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(paged.PagedMemory, "write", fail)
    with pytest.raises(torch.OutOfMemoryError):
        lm.load(*tiny_checkpoint())


def test_batches_are_sized_from_the_real_state_and_the_free_memory(monkeypatch):
    wide_heads = lm.load(*tiny_checkpoint("qwen3", head_dim=64)).network._footprint
    assert wide_heads.own == 1.5 * (2 * 2 * 2 * 64 * 4)  # layers, keys and values, heads, floats
    assert tiny_model("mamba").network._footprint.fixed >= 2 * 32 * 4 * 4

    def rows(footprint, free, prompts):
        monkeypatch.setattr(devices, "free_bytes", lambda _: free)
        sizes = {"max_tokens": 128, "prompt_lengths": prompts, "share": 1}
        return devices.fitting_rows(footprint, 128_000, {torch.device("cuda")}, **sizes)

    llama_8b = Footprint(own=1.5 * 2**17, shared=1.5 * 2**17, any=2**13)
    assert rows(llama_8b, 60e9, [2000]) == 1024
    assert rows(llama_8b, 6e9, [2000]) == rows(llama_8b, 60e9, [2000] * 5000) == 64
    assert rows(Footprint(fixed=150e6), 60e9, [10]) == 256


@pytest.mark.parametrize(("free", "dtype"), [(10**9, torch.float32), (1000, torch.bfloat16)])
def test_a_name_takes_float32_where_that_fits(free, dtype, tmp_path, monkeypatch):
    module, tokenizer = tiny_checkpoint("llama")
    module.bfloat16().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert lm.load(tmp_path).settings["dtype"] == "float32"
    monkeypatch.setattr(devices, "visible_gpus", lambda: [torch.device("cuda")])
    monkeypatch.setattr(devices, "free_bytes", lambda _: free)
    model = lm.load(tmp_path, device_map="auto")
    assert model.network.module.dtype == dtype
    assert ("too large for float32" in model.summary()) == (dtype != torch.float32)


def test_loading_options_reach_transformers_and_the_record(folder):
    model = lm.load(folder, attn_implementation="eager", token="secret")
    assert model.network.module.config._attn_implementation == "eager"
    assert model.settings["loading"] == {"attn_implementation": "eager"}
    assert isinstance(model.network._source, Source) and "secret" not in repr(model.network._source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "mps"}, "Apple's MPS"),
        ({"typical_p": 0.9}, "no law follows 'typical_p'"),
        ({"temprature": 0.9}, "temprature"),
        ({"adapter": False}, "needs a model with PEFT"),
    ],
)
def test_bad_options_name_the_cause(folder, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lm.load(folder, **options)
