import dataclasses

import numpy as np
import pytest
from scipy import special, stats

from rareevent import lm
from rareevent.lm.engine.decoding import Hook, decode
from rareevent.lm.engine.token_classes import TokenClasses

MACHINE = lm.TableModel(
    ["a", "b", "."], [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]], [[0, 1, 0], [0, 1, 0]], stop=["."]
)


@dataclasses.dataclass
class FirstQuarter:
    before_temperature: bool
    class_bias = np.array([0.0, 2.0])

    def classes(self, prefixes):
        return TokenClasses([1, 0, 0, 0])


def first_probabilities(model):
    return model.start("", 1).next_tokens().probabilities()[0]


def test_completions_follow_the_enumerated_law():
    listed, probabilities = lm.enumerate_completions(MACHINE, "b", 3)
    assert probabilities[listed.texts.index("ab")] == pytest.approx(0.1 * 0.3 * 0.3)

    def p_value(model):
        drawn = decode(model.start("b", 3).repeat(20_000), 3, np.random.default_rng(0))
        counts = [(drawn.tokens == row).all(axis=1).sum() for row in listed.tokens]
        return stats.chisquare(counts, 20_000 * probabilities).pvalue

    assert p_value(MACHINE) > 1e-3 > p_value(MACHINE.with_law(temperature=0.9))


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        ({"temperature": 0.5}, [16, 9, 4, 1]),
        ({"top_k": 2}, [4, 3, 0, 0]),
        ({"top_p": 0.75}, [4, 3, 2, 0]),
        ({"top_p": 0.75, "temperature": 0.5}, [16, 9, 0, 0]),
        ({"top_p": 0.5, "top_k": 2}, [1, 0, 0, 0]),
    ],
)
def test_temperature_and_truncation(law, expected):
    model = lm.TableModel(list("abcd"), [0.4, 0.3, 0.2, 0.1]).with_law(**law)
    np.testing.assert_allclose(first_probabilities(model), np.divide(expected, sum(expected)), 1e-6)


def test_a_wide_nucleus():
    probabilities = special.softmax(-0.001 * np.arange(2000))
    model = lm.TableModel([str(token) for token in range(2000)], probabilities)
    kept = np.count_nonzero(first_probabilities(model.with_law(top_p=0.9)))
    assert kept == np.searchsorted(probabilities.cumsum(), 0.9) + 1


@pytest.mark.parametrize(("before", "expected"), [(False, 0.711), (True, 0.948)])
def test_a_bias_before_or_after_temperature(before, expected):
    flat = lm.TableModel(list("abcd"), [0.25] * 4)
    model = flat.with_law(temperature=0.5, bias=FirstQuarter(before))
    assert first_probabilities(model)[0] == pytest.approx(expected, abs=5e-4)


def test_resampling_carries_finished_rows_and_other_models_along():
    other = MACHINE.with_law(temperature=2.0)

    class Shuffle(Hook):
        sums = np.zeros(50)

        def ancestors(self, step):
            return step.rng.integers(len(self.sums), size=len(self.sums) + 10)

        def select(self, ancestors):
            self.sums = self.sums[ancestors]

        def observe(self, step, tokens):
            self.sums[step.rows] += step.next_under(other).log_probabilities(tokens)

    hook, rng = Shuffle(), np.random.default_rng(0)
    drawn = decode(MACHINE.start("", 4).repeat(50), 4, rng, [hook], keep_prefixes=True)
    assert len(drawn) == 90
    np.testing.assert_array_equal(drawn.prefixes.tokens, drawn.tokens)
    for model, logs in ((MACHINE, drawn.token_log_probabilities.sum(1)), (other, hook.sums)):
        listed, probabilities = lm.enumerate_completions(model, "", 4)
        exact = dict(zip(listed.texts, np.log(probabilities), strict=True))
        np.testing.assert_allclose(logs, [exact[text] for text in drawn.texts], atol=1e-5)


def test_work_leaves_out_the_prompt_and_the_last_token_and_includes_forks():
    class Fork(Hook):
        def observe(self, step, tokens):
            step.prefixes.select([0]).extend([[0, 1]]).next_tokens()

    start = MACHINE.with_law(ignore_stop=True).start("ab", 5).repeat(10)
    assert decode(start, 5, np.random.default_rng(0), [Fork()]).work == 10 * 4 + 5 * 2
    assert (start.meter.tokens, start.prompt_work) == (50, 2)


@pytest.mark.parametrize("at_once", [None, 3000])
def test_rows_of_unequal_length_each_follow_their_own_law(at_once):
    begun = MACHINE.start("", 3).repeat(4).extend([[-1, -1], [1, -1], [0, 1], [2, -1]])
    rng = np.random.default_rng(0)
    drawn = decode(begun.repeat(5000), 3, rng, keep_prefixes=True, at_once=at_once)
    np.testing.assert_array_equal(drawn.prefixes.tokens[:, :3], drawn.tokens)
    listed, probabilities = lm.enumerate_completions(MACHINE, "", 3)
    for row, length in enumerate(begun.lengths[:3]):
        follows = (listed.tokens[:, :length] == begun.tokens[row, :length]).all(axis=1)
        own = drawn.tokens[5000 * row : 5000 * (row + 1)]
        counts = [(own == tokens).all(axis=1).sum() for tokens in listed.tokens[follows]]
        expected = 5000 * probabilities[follows] / probabilities[follows].sum()
        assert stats.chisquare(counts, expected).pvalue > 1e-3
    assert (drawn.lengths[15_000:] == 1).all()


def test_rows_can_be_left_out_or_halted():
    class UntilB(Hook):
        def observe(self, step, tokens):
            self.tokens = tokens

        def halts(self, step):
            return self.tokens == 1

    start, rng = MACHINE.start("", 9).repeat(200), np.random.default_rng(0)
    drawn = decode(start, 9, rng, [UntilB()], only=np.arange(200) >= 50)
    assert not drawn.lengths[:50].any() and drawn.lengths[50:].all()
    assert {text.lstrip("a") for text in drawn.texts} == {"", "b"}


def test_a_model_from_a_function_of_the_prefix():
    model = lm.TableModel.from_function(["a", "b"], lambda p: [[0.5, 0.5], [0, 1]][sum(p) > 0], 3)
    completions, probabilities = lm.enumerate_completions(model, "", 3)
    assert completions.texts == ["aaa", "aab", "abb", "bbb"]
    np.testing.assert_allclose(probabilities, [0.125, 0.125, 0.25, 0.5])


def test_tables_are_checked():
    with pytest.raises(ValueError, match="state 1 must be at least 0 and sum to 1"):
        lm.TableModel(["a", "b"], [[0.5, 0.5], [0.5, 0.6]], [[0, 1]])
    with pytest.raises(ValueError, match="states from 0 to 0"):
        lm.TableModel(["a", "b"], [0.5, 0.5], [0, 1])


def test_samples_come_by_prompt_across_batches():
    drawn = lm.sample(MACHINE, ["a", "b"], max_tokens=1, samples=5000, rng=0)
    shares = [np.mean(drawn.tokens[drawn.origins == origin] == 0) for origin in (0, 1)]
    np.testing.assert_allclose(shares, [0.5, 0.1], atol=0.03)
    assert set(drawn.texts) == {"a", "b", ""}
