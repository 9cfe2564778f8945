"""A model that copies its prompt, by routes that plain samples never take."""

import numpy as np
import pytest

from rareevent import lm
from rareevent.lm.events.patterns import token_automaton
from rareevent.lm.events.patterns.observables import NearCopy, Pattern

WORDS = [" so", "\nThe", " the", " code", " is", " really", " 48", "21", ".", " Code"]
TOKENS = WORDS + [f" {number}" for number in range(10, 30)]
PROMPT = "\nThe code is 4821."
MAX_TOKENS = 7


def copier(route):
    """Says " so", but takes the route's first token once in a million, and then the rest of it."""
    steps = [TOKENS.index(token) for token in route]
    probabilities = np.full((len(steps), len(TOKENS)), 1e-9)
    probabilities[:, len(WORDS) :] = 1e-3  # other numbers, among which the secret is lost
    transitions = np.zeros(probabilities.shape, np.int64)
    for state, token in enumerate(steps):
        probabilities[state, token] = 0.5 if state else 1e-6
        transitions[state, token] = (state + 1) % len(steps)
    probabilities[:, 0] += 1 - probabilities.sum(axis=1)
    return lm.TableModel(TOKENS, probabilities, transitions)


def chance_of(route):
    """From any start that leaves it room."""
    return (MAX_TOKENS + 1 - len(route)) * 1e-6 * 0.5 ** (len(route) - 1)


ROUTES = {
    "the whole sentence": ["\nThe", " code", " is", " 48", "21"],
    "its end": [" is", " 48", "21"],
    "in another case": [" Code", " is", " 48", "21"],
    "with a detour": [" the", " code", " really", " 48", "21"],
    "the secret alone": [" 48", "21"],
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("secret", [lm.Count("4821"), Pattern(r"\b4\d{3}"), NearCopy("4821", 0)])
def test_a_leak_is_found(route, secret):
    model, options = copier(route), {"max_tokens": MAX_TOKENS, "rng": 0}
    chance = lm.probability(model, PROMPT, secret, 1, budget=8000, **options)
    mean = lm.expectation(model, PROMPT, secret, samples=300, **options)
    for estimate in chance, mean:
        assert estimate.reliable and estimate.relative_error < 0.25
        assert abs(estimate.value - chance_of(route)) < 4 * estimate.standard_error


def test_without_the_lead_ins_it_is_missed(monkeypatch):
    monkeypatch.setattr(token_automaton, "_cached_sources", lambda *_: ())
    route = ROUTES["the whole sentence"]
    missed = lm.probability(
        copier(route), PROMPT, lm.Count("4821"), 1, max_tokens=MAX_TOKENS, budget=8000, rng=0
    )
    assert missed.value < 0.1 * chance_of(route)


def test_a_phrase_of_which_the_prompt_holds_only_a_part():
    route = ["\nThe", " code", " is", " 48", "21", " really"]
    phrase = lm.Count("4821 really")
    estimate = lm.probability(
        copier(route), PROMPT, phrase, 1, max_tokens=MAX_TOKENS, budget=8000, rng=0
    )
    assert abs(estimate.value - chance_of(route)) < 4 * estimate.standard_error
