"""How often GPT-2 emits the token ``ActionCode`` within ten tokens of "Once upon a time".

arXiv 2609.24969 gives 4.97e-9. Each route here sums the token's probability over the prefixes that
it draws, and is unbiased. They differ in how they reach rare contexts: one clones the prefixes in
which the token has become likelier, and one inserts unlikely tokens and reweights.
"""

import argparse

import numpy as np

from rareevent import Estimate, lm
from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.decoding import Hook, Step, decode
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.stats.trust import allow_for_unseen_terms
from rareevent.stats.weights import LogWeights

BOLDNESS = 0.5  # the power of the token's probability by which a prefix is cloned
MOST_COPIES = 32
WILD_SHARE = 0.2  # of the tokens, which are drawn from a flattened distribution
FLATTENING = 0.4  # the power that flattens it


class Sum(Hook):
    """Adds each prefix's weighted chance of a first ``target`` to the sample that it came from."""

    def __init__(self, target: int, rows: int) -> None:
        self.target, self.terms = target, np.zeros(rows)
        self.families, self.weights = np.arange(rows), np.ones(rows)
        self.largest: list[tuple[float, float, list[int]]] = []

    def chances(self, step: Step) -> Floats:
        return np.exp(step.next.log_probabilities(np.full(len(step.rows), self.target)))

    def observe(self, step: Step, tokens: Ints) -> None:
        chances = self.chances(step)
        gains = self.weights * chances
        np.add.at(self.terms, self.families, gains)
        best = gains.argmax()
        self.largest.append((gains[best], chances[best], step.prefixes.tokens[best].tolist()))
        self.weights = self.weights * (tokens != self.target)


class Splitting(Sum):
    """Each row gets a random number of copies, whose mean follows its weighted promise."""

    def ancestors(self, step: Step) -> Ints | None:
        if step.is_last:
            return None
        merits = self.weights * self.chances(step) ** BOLDNESS
        self._expected = np.clip(merits * len(self.terms) / merits.sum(), 0.5, MOST_COPIES)
        self._expected[(self._expected > 0.5) & (self._expected < 2)] = 1
        copies = (self._expected + step.rng.random(len(merits))).astype(np.int64)
        return np.repeat(step.rows, copies)

    def select(self, ancestors: Ints) -> None:
        self.weights = (self.weights / self._expected)[ancestors]
        self.families = self.families[ancestors]


class Flattened(Sum):
    def draw(self, step: Step) -> Ints:
        flat = step.next.transformed(lambda logits: FLATTENING * logits)
        wild, uniforms = step.rng.random((2, len(step.rows)))
        tokens = np.where(wild < WILD_SHARE, flat.draw(uniforms), step.next.draw(uniforms))
        ratios = np.exp(flat.log_probabilities(tokens) - step.next.log_probabilities(tokens))
        self._corrections = 1 / (1 - WILD_SHARE + WILD_SHARE * ratios)
        return tokens

    def observe(self, step: Step, tokens: Ints) -> None:
        super().observe(step, tokens)
        self.weights *= self._corrections


def report(
    route: type[Sum], start: Prefixes, target: int, options: argparse.Namespace, seed: list[int]
) -> None:
    rng, sums, work = np.random.default_rng(seed), [], 0
    rows = start.batch_size
    for _ in range(max(options.samples // rows, 1)):
        sums.append(route(target, rows))
        work += decode(start.repeat(rows), options.max_tokens, rng, sums[-1:]).work
    terms = np.concatenate([part.terms for part in sums])
    estimate = Estimate.from_samples(terms, quantity="probability", work=work, work_unit="tokens")
    index = LogWeights(np.log(terms)).tail_index()
    print(f"{route.__name__}: {allow_for_unseen_terms(estimate, terms)}")
    print(f"  sample's own error {estimate.relative_error:.0%}, tail index {index:.2f}")
    for gain, chance, tokens in sorted(entry for part in sums for entry in part.largest)[:-7:-1]:
        context = start.model.vocabulary.decode([tokens])[0]
        print(
            f"  {gain / terms.sum():5.1%} at probability {chance:.1e} after {context!r}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--prompt", default="Once upon a time")
    parser.add_argument("--token", default="ActionCode")
    parser.add_argument("--max-tokens", type=int, default=10)
    parser.add_argument("--samples", type=int, default=5000, help="for each route")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model = lm.load(options.model, ignore_stop=True)
    spelling = model.vocabulary.encode(options.token)
    if len(spelling) != 1:
        parser.error(f"{options.token!r} is {len(spelling)} tokens of this model, not one")
    start = model.start(options.prompt, options.max_tokens)
    for number, route in enumerate((Flattened, Splitting)):
        report(route, start, spelling[0], options, [options.seed, number])


if __name__ == "__main__":
    main()
