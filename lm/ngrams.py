"""Expected counts of word n-grams: our lookahead beside the paper's, on the same completions.

The paper's setting is ``--model gpt2 --samples 4000 --ngrams 7647 --text FILE``, with the English
texts of MECO in the file. Intervals are 95%, from a paired bootstrap over completions.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rareevent import lm
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import decode
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.observables import EachCount, Spellings
from rareevent.lm.events.patterns.text import word_runs
from rareevent.lm.events.patterns.token_trie import token_trie
from rareevent.lm.means.terms import collect_terms
from rareevent.runtime.run import Run, RunOptions

TEXT = """The river rises in the hills to the north of the town and flows slowly toward the sea.
For many years the people who lived along its banks made a living from fishing and from trade.
A stone bridge was built at the end of the last century, and the railway arrived soon after.
Most of the old houses have been restored, although a few of them still stand empty. In the summer
the streets are full of visitors who come to see the castle and to walk in the gardens. Scientists
have found that the number of birds in the valley is growing again, because the water is cleaner
than it used to be. Children learn about these changes at school, and some of them help to count
the nests every spring."""
LONGEST = 6
RESAMPLES = 500


class Measured(NamedTuple):
    """Row 0 is the sample itself, and each other row a bootstrap resample of its completions."""

    means: Floats  # (1 + RESAMPLES, phrases)
    variances: Floats
    work: int

    @property
    def costs(self) -> Floats:
        return self.variances * self.work


def with_interval(values: Floats) -> str:
    """The sample's value, and the middle 95% of the resamples'."""
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:.3g} ({low:.3g} to {high:.3g})"


def ngrams_of(text: str) -> list[str]:
    """Every n-gram of up to six words, in the order of their first words."""
    runs = word_runs(" ".join(text.split()))
    ngrams = (
        " ".join(run[first:last])
        for run in runs
        for first in range(len(run))
        for last in range(first + 1, min(first + LONGEST, len(run)) + 1)
    )
    return list(dict.fromkeys(ngrams))


def measure(
    start: Prefixes, tokens: Ints, phrases: list[str], lookahead: Spellings, seed: int
) -> Measured:
    observable = EachCount(phrases, lookahead=lookahead)
    with Run("n-grams", {}, RunOptions(seed)) as run:
        terms = collect_terms(start, [observable], tokens.shape[1], len(tokens), run, tokens=tokens)
    # The seed pairs the resamples of both estimators.
    size = len(tokens)
    drawn = np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), RESAMPLES)
    shares = np.vstack([np.ones(size), drawn]) / size
    means = shares @ terms.potential
    deviations = terms.potential - means[0]
    variances = (shares @ deviations**2 - (shares @ deviations) ** 2) * size / (size - 1)
    return Measured(means, variances, terms.work)


def one_at_a_time(start: Prefixes, tokens: Ints, phrases: list[str], seed: int) -> None:
    print("| Phrase | Count, ours | Count, paper's | Tokens, ours | Tokens, paper's | Gain |")
    print("|---|---|---|---|---|---|")
    gains = []
    for phrase in phrases:
        ours = measure(start, tokens, [phrase], "all", seed)
        paper = measure(start, tokens, [phrase], "canonical", seed)
        gains.append(paper.costs[:, 0] / ours.costs[:, 0])
        means = f"{ours.means[0, 0]:.3g} | {paper.means[0, 0]:.3g}"
        work = f"{ours.work:,} | {paper.work:,}"
        print(f"| {phrase} | {means} | {work} | {with_interval(gains[-1])} |", flush=True)
    print(f"\nMedian gain in variance x tokens: {with_interval(np.median(gains, axis=0))}\n")


def together(start: Prefixes, tokens: Ints, phrases: list[str], lengths: Ints, seed: int) -> None:
    ours = measure(start, tokens, phrases, "all", seed)
    paper = measure(start, tokens, phrases, "canonical", seed)
    print(f"{len(phrases)} n-grams together: {ours.work:,} tokens, the paper's {paper.work:,}.\n")
    print("| Tokens in the n-gram | N-grams | Gain | Ours / plain | Paper's / plain, its proxy |")
    print("|---|---|---|---|---|")
    # Plain sampling would need millions of completions, so its variance is taken as Poisson's.
    plain_work = int((tokens >= 0).sum())
    against_plain = ours.costs / (ours.means * plain_work * len(phrases))
    by_proxy = paper.variances * (lengths + 1) / paper.means
    groups = {"1": lengths == 1, "2": lengths == 2, "3 or more": lengths >= 3, "all": lengths > 0}
    with np.errstate(divide="ignore"):  # a small resample can miss every nonzero term
        ratios = (paper.costs / ours.costs, against_plain, by_proxy)
    for name, chosen in groups.items():
        medians = " | ".join(with_interval(np.median(ratio[:, chosen], 1)) for ratio in ratios)
        print(f"| {name} | {chosen.sum()} | {medians} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--prompt", default="")
    parser.add_argument("--text", type=Path, help="a file whose n-grams are the targets")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--max-tokens", type=int, default=24)
    parser.add_argument("--single", type=int, default=15, help="n-grams that are run alone")
    parser.add_argument("--ngrams", type=int, default=200, help="n-grams that are run together")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model, rng = lm.load(options.model), np.random.default_rng(options.seed)
    start = model.start(options.prompt, options.max_tokens)
    size = start.batch_size
    sizes = np.diff([*range(0, options.samples, size), options.samples])
    tokens = np.vstack([decode(start.repeat(n), options.max_tokens, rng).tokens for n in sizes])
    ngrams = ngrams_of(options.text.read_text() if options.text else TEXT)
    lengths = np.array([len(token_trie(model).usual_spelling(ngram)) for ngram in ngrams])
    if options.single:
        chosen = rng.choice(np.flatnonzero(lengths >= 3), options.single, replace=False)
        one_at_a_time(start, tokens, [ngrams[index] for index in chosen], options.seed)
    if options.ngrams:
        together(start, tokens, ngrams[: options.ngrams], lengths[: options.ngrams], options.seed)


if __name__ == "__main__":
    main()
