import numpy as np
import pytest
import torch
from scipy import special

from rareevent.lm.backends.cpu.logit_pass import CompiledPass
from rareevent.lm.engine import logit_pass
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.engine.token_classes import TokenClasses

WIDTH = 1301  # two full blocks and a ragged one
CUDA = pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))


@pytest.fixture(params=["compiled", "torch", CUDA])
def make(request, monkeypatch):
    monkeypatch.setattr(logit_pass, "_CHUNK_LOGITS", 256 * 50 * WIDTH)
    scanner = CompiledPass if request.param == "compiled" else logit_pass.TorchPass
    device = "cuda" if request.param == "cuda" else "cpu"
    return lambda logits: NextTokens.from_logits(torch.tensor(logits, device=device), None, scanner)


def awkward_logits(seed=0):
    logits = 3 * np.random.default_rng(seed).normal(size=(6, WIDTH)).astype(np.float32)
    logits[1] -= 300
    logits[2, :600] = -np.inf
    logits[3, -1] = 150
    logits[4] += np.linspace(0, 200, WIDTH, dtype=np.float32)
    logits[5, ::2] = np.finfo(np.float32).min
    return logits


def exact_logs(logits):
    return special.log_softmax(logits.astype(np.float64), axis=1)


def test_reductions_match_float64(make):
    logits, others = awkward_logits(), awkward_logits(1)
    logs, other_logs = exact_logs(logits), exact_logs(others)
    own, other, probabilities = make(logits), make(others), np.exp(logs)
    close = {"rtol": 3e-6, "atol": 3e-6}
    np.testing.assert_allclose(own.entropy(), special.entr(probabilities).sum(1), **close)
    tokens = np.tile([0, 700, WIDTH - 1], (6, 1))
    np.testing.assert_allclose(own.log_probabilities(tokens), logs[:, tokens[0]], **close)
    powers = np.exp(logs + 0.25 * other_logs).sum(1)
    np.testing.assert_allclose(own.power_sum(other, 1, 0.25), powers, **close)
    divergence = special.rel_entr(probabilities, np.exp(other_logs)).sum(1)
    np.testing.assert_allclose(own.kl(other), divergence, **close)
    assert not own.kl(own).any()


def test_divergence_is_infinite_however_small_the_excluded_probability(make):
    own, other = (np.array([[0, 0, last]], np.float32) for last in (-200, -np.inf))
    assert make(own).kl(make(other))[0] == np.inf
    assert make(other).kl(make(own))[0] == pytest.approx(0, abs=1e-7)


def test_every_token_can_be_drawn_however_rare(make):
    logits = np.full((1, WIDTH), -25, np.float32)
    logits[0, 0], logits[0, 5::7] = 0, -np.inf
    possible = np.flatnonzero(np.isfinite(logits[0]))
    probabilities = np.exp(exact_logs(logits))[0, possible]
    # Sums within a block are float32, which moves the edges of the rare tokens but keeps them.
    inside = 1 - np.linspace(0, 1.01, 6 * WIDTH)[1:] * probabilities[1:].sum()
    drawn = make(logits).select(np.zeros(len(inside), int)).draw(inside)
    assert set(drawn) == set(possible)


def test_draws_follow_the_distribution_and_avoid_impossible_tokens(make):
    logits = awkward_logits()
    uniforms = np.append(np.linspace(0, 1, 500, endpoint=False), np.nextafter(1, 0))
    for row, probabilities in enumerate(np.exp(exact_logs(logits))):
        tokens = make(logits).select(np.full(len(uniforms), row)).draw(uniforms)
        above = probabilities.cumsum()[tokens]
        assert (probabilities[tokens] > 0).all()
        assert (above - probabilities[tokens] - 2e-6 <= uniforms).all()
        assert (uniforms <= above + 2e-6).all()


@pytest.mark.parametrize("count", [2, 4, 5, 300])
@pytest.mark.parametrize("stacked", [False, True])
def test_class_masses_and_bias_with_a_table_for_each_row(make, count, stacked):
    rng, logits = np.random.default_rng(0), awkward_logits()
    tables, choice = rng.integers(count, size=(3, WIDTH)), np.array([2, 0, 1, 1, 2, 0])
    stack = TokenClasses.stack([TokenClasses(table, count) for table in tables])
    classes = (stack if stacked else TokenClasses(tables, count)).choose(choice)
    assert classes.of(np.arange(6)).tolist() == tables[choice, np.arange(6)].tolist()
    pairs = zip(tables[choice], np.exp(exact_logs(logits)), strict=True)
    expected = [np.bincount(table, weights, count) for table, weights in pairs]
    np.testing.assert_allclose(make(logits).class_masses(classes), expected, 2e-5, 1e-30)
    bias = rng.normal(size=count)
    biased = np.exp(exact_logs(logits + bias.astype(np.float32)[tables[choice]]))
    np.testing.assert_allclose(make(logits).biased(classes, bias).probabilities(), biased, 1e-6)


def test_guided_draws_have_the_stated_law_and_ratio(make):
    probabilities, table = np.array([0.5, 0.1, 0.3, 0.0, 0.1]), np.array([0, 1, 0, 2, 1])
    with np.errstate(divide="ignore"):
        next_tokens = make(np.log(probabilities[None]).astype(np.float32)).select([0] * 1600)
    grid = (np.arange(40) + 0.5) / 40
    uniforms = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    classes, weights = TokenClasses(table), np.array([1.0, 12.0, 5.0])
    masses = next_tokens.class_masses(classes)
    tokens, log_ratios = next_tokens.draw_guided(classes, masses, weights, uniforms)
    guided = probabilities * weights[table] / 3.2
    np.testing.assert_allclose(np.bincount(tokens) / 1600, guided, atol=1e-9)
    np.testing.assert_allclose(np.exp(log_ratios), probabilities[tokens] / guided[tokens], 1e-6)
    with pytest.raises(ValueError, match="no probability"):
        next_tokens.draw_in_class(classes, 2, 0.5)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, None])
def test_broken_logits_are_refused(make, bad):
    logits = np.full((2, WIDTH), -np.inf if bad is None else 0, np.float32)
    logits[1, 900] = bad or -np.inf
    with pytest.raises(ValueError, match="NaN or"):
        make(logits).entropy()


def test_the_torch_route_transfers_once_whatever_the_rows(monkeypatch):
    sizes = []
    monkeypatch.setattr(logit_pass, "_CHUNK_LOGITS", 256 * 4 * WIDTH)
    monkeypatch.setattr(logit_pass, "to_host", lambda x: sizes.append(x.numel()) or x.numpy())
    next_tokens = NextTokens.from_logits(torch.zeros(50, WIDTH))
    next_tokens.log_probabilities(next_tokens.draw(0.5))
    assert sizes == [150, 100]
