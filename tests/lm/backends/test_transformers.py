"""The engine against plain forward passes of tiny real checkpoints."""

import copy
import itertools
from functools import partial

import numpy as np
import pytest
import torch

from rareevent import lm
from rareevent.lm.backends.cpu import attention, layers, logit_pass, products, prompt_attention
from rareevent.lm.backends.transformers import paged
from rareevent.lm.backends.transformers.memory import CopiedMemory, NoMemory
from rareevent.lm.engine.decoding import decode
from tests.lm.tiny_models import FAMILIES, tiny_checkpoint, tiny_model, tiny_tokenizer

CUDA = pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))
SLOW_MEMORIES = dict.fromkeys(["lfm2", "mamba", "jamba"], CopiedMemory) | {"openai-gpt": NoMemory}


@torch.no_grad()
def plain_logs(module, sequences):
    return module(torch.tensor(np.array(sequences))).logits.double().log_softmax(-1).numpy()


def assert_matches_plain_pass(module, prefixes):
    found = prefixes.next_tokens().probabilities()
    for row, (origin, length) in enumerate(zip(prefixes.origins, prefixes.lengths, strict=True)):
        ids = [*prefixes.prompt_ids[origin], *prefixes.tokens[row, :length]]
        np.testing.assert_allclose(found[row], np.exp(plain_logs(module, [ids])[0, -1]), atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_exact(family, device, monkeypatch):
    monkeypatch.setattr(layers, "_FEWEST_WEIGHTS", 1)
    module, tokenizer = tiny_checkpoint(family)
    model, rng = lm.load(module, tokenizer, device=device), np.random.default_rng(0)
    assert isinstance(
        model.network._new_memory(model.device), SLOW_MEMORIES.get(family, paged.PagedMemory)
    )

    assert device != "cpu" or model.network._layers._module is module  # no stand-in was withdrawn

    # Three tokens after four pass the attention windows. A stop hides the tokens after it.
    tails = np.array(list(itertools.product(range(7), repeat=3)))
    logs = plain_logs(module, [[1, 2, 3, 1, *tail] for tail in tails])[:, 3:-1]
    logs = np.take_along_axis(logs, tails[..., None], axis=2)[..., 0]
    before_stop = np.cumsum(tails == 0, axis=1) - (tails == 0) == 0
    entropy = -np.exp(logs.sum(1)) @ (logs * before_stop).sum(1)
    completions, probabilities = lm.enumerate_completions(model, [1, 2, 3, 1], 3)
    assert -probabilities @ np.log(probabilities) == pytest.approx(entropy, abs=2e-5)
    estimate = lm.expectation(model, [1, 2, 3, 1], lm.Entropy(), max_tokens=3, samples=500, rng=0)
    assert abs(estimate.value - entropy) < 4.5 * estimate.standard_error
    assert len(completions) == 1 + 6 + 36 * 7

    # Unequal prompts, rewinding, rejecting and ragged rows, all in one batch.
    start = model.with_law(ignore_stop=True).start(["the", "the sun set the sun"], 8).repeat(3)
    first = decode(start, 8, rng, keep_prefixes=True).prefixes
    second = decode(first.truncate(3), 8, rng, keep_prefixes=True).prefixes
    mixed = second.where(np.arange(6) % 2 == 0, first).truncate([0, 7, 2, 5, 7, 1])
    assert_matches_plain_pass(module, mixed)
    assert_matches_plain_pass(module, mixed.select([1, 1, 4]).extend([[2, 3], [4, -1], [5, 1]]))

    # The same with each prompt read once for all its rows, with the kernels and in plain torch.
    monkeypatch.setattr(paged.PagedMemory, "fewest_shared", 0)
    for switch in "10":
        monkeypatch.setenv("RAREEVENT_CPU_KERNELS", switch)
        for rows in (mixed, first.truncate(5), first.select([3, 4]).truncate(2)):
            assert_matches_plain_pass(module, rows.bare())
            assert_matches_plain_pass(module, rows.extend(np.full(len(rows), 2)))


def test_a_cache_that_gives_wrong_logits_is_not_used(monkeypatch):
    monkeypatch.setattr(paged._PagedLayer, "get_seq_length", lambda _: 0)
    module, tokenizer = tiny_checkpoint()
    model = lm.load(module, tokenizer)
    assert not model.rewinds
    assert_matches_plain_pass(module, model.start("the sun", 3).extend([[2, 3]]))


def test_stand_in_layers_that_give_wrong_logits_are_not_used(monkeypatch):
    monkeypatch.setattr(layers, "_gelu", torch.relu)
    module, tokenizer = tiny_checkpoint()
    model = lm.load(module, tokenizer)
    assert model.rewinds
    assert_matches_plain_pass(module, model.start("the sun", 3).extend([[2, 3]]))


def test_the_switch_leaves_everything_to_torch(monkeypatch):
    def ask():
        model = lm.load(*tiny_checkpoint("llama", hidden_size=64))
        reference = model.with_law(temperature=2)
        return lm.expectation(model, "the sun", lm.KL(reference), max_tokens=5, samples=30, rng=0)

    with_kernels = ask()
    monkeypatch.setenv("RAREEVENT_CPU_KERNELS", "0")
    for module in (attention, layers, logit_pass, products, prompt_attention):
        monkeypatch.setattr(module, "split_rows", None)
    assert ask().value == pytest.approx(with_kernels.value, rel=1e-5)


def test_gathered_keys_give_the_same_result_as_keys_read_in_place():
    in_place, gathered = (lm.load(*tiny_checkpoint("gemma2")) for _ in range(2))
    layers = paged.plain_layers(gathered.network.module.config)
    gathered.network._new_memory = partial(paged.PagedMemory, layers, True, False)
    first, second = (
        lm.expectation(model, ["the", "sun set"], lm.Entropy(), max_tokens=6, samples=20, rng=0)
        for model in (in_place, gathered)
    )
    assert first.value == pytest.approx(second.value, rel=1e-5)


@pytest.mark.parametrize("prompts", ["the sun set . the sun", ["the", "the sun", "set"]])
def test_work_counts_every_position_put_through_the_models(prompts):
    checkpoints, seen = [tiny_checkpoint("llama", seed=seed) for seed in (0, 1)], []
    model, reference = (lm.load(*checkpoint) for checkpoint in checkpoints)
    for module, _ in checkpoints:
        embedding = module.get_input_embeddings()
        embedding.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numel()))
    observables = [lm.KL(reference), lm.PowerRegret(reference)]
    result = lm.expectation(model, prompts, observables, max_tokens=5, samples=50, batch_size=20)
    assert result.work == sum(seen) <= 2 * (result[0].samples * 4 + 20)


def test_slots_are_reclaimed_along_a_chain():
    model, rng = tiny_model("llama").with_law(ignore_stop=True), np.random.default_rng(0)
    chain = decode(model.start("the", 6).repeat(8), 6, rng, keep_prefixes=True).prefixes
    for _ in range(40):
        proposed = decode(chain.truncate(rng.integers(6)), 6, rng, keep_prefixes=True).prefixes
        chain = proposed.where(rng.random(8) < 0.5, chain)
    assert model.network._current()._capacity < 300 < chain.meter.tokens
    assert_matches_plain_pass(model.network.module, chain)


def test_a_loaded_model_is_left_as_it_was_and_later_training_shows(monkeypatch):
    monkeypatch.setattr(layers, "_FEWEST_WEIGHTS", 1)
    module, tokenizer = tiny_checkpoint(resid_pdrop=0.5)
    attributes = [set(vars(part)) for part in module.train().modules()]
    model = lm.load(module, tokenizer)
    lm.expectation(model, "the", lm.Entropy(), max_tokens=2, samples=4)
    weight = module.transformer.h[1].mlp.c_fc.weight
    weight.data[[0, 1]] = weight.data[[1, 0]]
    assert_matches_plain_pass(copy.deepcopy(module).eval(), model.start("the", 2).extend([2]))
    assert [set(vars(part)) for part in module.modules()] == attributes
    assert all(part.training and not part._forward_pre_hooks for part in module.modules())


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 1, 32), (13, 7, 45), (100, 130, 999)])
def test_packed_products(rows, inputs, outputs, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    rng = np.random.default_rng(0)
    shapes = (rows, inputs), (outputs, inputs), outputs, (rows, outputs)
    values, weight, bias, result = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    products.PackedWeight(torch.from_numpy(weight)).multiply(values, bias, result)
    np.testing.assert_allclose(result, values @ weight.T + bias, atol=3e-5)


def test_a_folder_gives_its_stop_tokens_and_no_other_generation_setting(tmp_path):
    module, tokenizer = tiny_checkpoint("qwen2")
    module.generation_config.update(eos_token_id=[0, 5], do_sample=True, top_k=1, temperature=0.1)
    module.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="tokenizer"):
        lm.load(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    model = lm.load(tmp_path)
    assert model.stop_tokens.tolist() == [0, 5]
    assert model.vocabulary.decode([[1, 2]]) == ["the sun"]
    assert_matches_plain_pass(module, model.start("the", 1))


def test_a_hub_name_is_pinned_to_its_commit(tmp_path, monkeypatch):
    commit, repository = "ab" * 20, tmp_path / "models--owner--tiny"
    for part in tiny_checkpoint():
        part.save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    result = lm.expectation(lm.load("owner/tiny"), "the", lm.Entropy(), max_tokens=1, samples=2)
    assert result.provenance.settings["model"]["revision"] == commit


@pytest.mark.parametrize("kind", ["word", "byte", "piece"])
def test_token_bytes_spell_the_decoded_text(kind):
    vocabulary = tiny_model("gpt2", kind).vocabulary
    tokens = vocabulary.encode("the sunset ." if kind == "word" else " the sunset é.")
    pieces = [vocabulary.opening_bytes[tokens[0]], *(vocabulary.token_bytes[t] for t in tokens[1:])]
    assert b"".join(pieces).decode() == vocabulary.decode([[*tokens, 0]])[0]
    assert vocabulary.decode([tokens]) == [vocabulary.tokenizer.decode(tokens)]


def test_more_logits_than_tokens():
    model = lm.load(*tiny_checkpoint(vocab_size=9))
    assert model.vocabulary.token_bytes[7:] == [b"", b""]
    assert model.vocabulary.decode([[1, 8, 2]]) == ["the sun"]


def test_prompts_get_one_start_token():
    module, tokenizer = tiny_checkpoint("llama", "piece")
    tokenizer.chat_template = "<s>{{ messages[0].content }}{{ '.' if add_generation_prompt }}"
    chat = [{"role": "user", "content": " the"}]
    prompts = [chat, "the sun", "<s> the", "", [], torch.tensor([3, 4])]
    ids = [prompt.tolist() for prompt in lm.load(module, tokenizer).start(prompts, 1).prompt_ids]
    assert ids == [[1, 2, 6], [1, 2, 3], [1, 2], [1], [1], [3, 4]]
    assert ids[0] == tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def test_positions_that_are_rescaled_midway_are_refused():
    rope = {"rope_type": "longrope", "short_factor": [1.0, 1.0], "long_factor": [2.0, 2.0]}
    rope |= {"original_max_position_embeddings": 8, "factor": 8.0, "rope_theta": 100.0}
    module, tokenizer = tiny_checkpoint("llama", rope_parameters=rope)
    model = lm.load(module, tokenizer)
    assert_matches_plain_pass(module, model.start([[1, 2], [1, 2, 3] * 3], 2).extend([4, 4]))
    with pytest.raises(ValueError, match="passes 8 tokens"):
        model.start("the sun", 20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lm.load("no/such/folder"), "could not load.*no/such/folder"),
        (lambda: lm.load(tiny_checkpoint()[0]), "needs its tokenizer"),
        (lambda: lm.load(torch.nn.Linear(1, 1), tiny_tokenizer()), "causal language model"),
        (lambda: lm.load("gpt2", dtype="int8"), "dtype must be one of"),
        (lambda: lm.load("gpt2", temperature=0), "temperature must be positive"),
        (lambda: tiny_model().start("the sun", 63), "2 tokens plus max_tokens=63.*window of 64"),
        (lambda: tiny_model().start([1, 7], 1), "token id 7"),
        (lambda: tiny_model().start([{"role": "user", "content": "the"}], 1), "chat template"),
        (lambda: tiny_model().start(None, 1), "a prompt must be"),
    ],
)
def test_bad_arguments_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
