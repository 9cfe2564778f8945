"""One step of a search: what the next token can confirm, and where it can lead."""

import dataclasses
from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.engine.next_tokens import NextTokens
from rareevent.lm.events.patterns.automaton import PhraseAutomaton, State
from rareevent.lm.events.patterns.frontier import Branches, Rows, join
from rareevent.lm.events.patterns.token_index import GAP, LETTER, UNDECIDED

ANY_TOKEN = -1  # in a gain that sums over the tokens of one kind


class Branching(NamedTuple):
    moves: Branches  # labelled by node
    gains: Branches  # labelled by phrase: occurrences that the next token confirms
    closings: Branches  # likewise, had the text ended with that token; special tokens only


def branch(
    automaton: PhraseAutomaton,
    rows: Rows,
    next_tokens: NextTokens,
    max_tokens: int,
    rng: np.random.Generator,
) -> Branching:
    """Average each row over its next token, exactly except for one draw of an undecided token."""
    groups: dict[tuple[State, bool], list[int]] = {}
    at_cap = rows.prefixes.lengths + 1 >= max_tokens
    for row, key in enumerate(zip(rows.states, at_cap.tolist(), strict=True)):
        groups.setdefault(key, []).append(row)
    index = automaton.index
    begun = rows.states[0].before is None  # all rows have read their first token, or none has
    if begun:
        masses = next_tokens.class_masses(index.classes)
        drawn = _draw_undecided(automaton, next_tokens, masses, rng)

    moves, gains, closings = [], [], []
    for (state, is_last), listed in groups.items():
        members, edges = np.array(listed), automaton.edges(state)
        closings.append(_weigh(rows, next_tokens, members, edges.closings))
        if is_last:
            gains.append(closings[-1])
        else:
            gains.append(_weigh(rows, next_tokens, members, edges.gains))
            moves.append(_weigh(rows, next_tokens, members, edges.moves))
        if not begun:
            continue
        ordinary = masses[members] - _kind_masses(automaton, next_tokens, members, edges.special)
        for kind in (LETTER, GAP, UNDECIDED) if is_last else (LETTER, GAP):
            for phrase in automaton.settle(state, min(kind, GAP)):
                gains.append(_lump(rows, members, ANY_TOKEN, phrase, ordinary[:, kind]))
        if not is_last:
            # The draw stands for its whole kind; special tokens are counted above.
            lucky = members[~np.isin(drawn[members], edges.special)]
            moves.append(
                _lump(rows, lucky, drawn[lucky], rows.nodes[lucky], masses[lucky, UNDECIDED])
            )
    onward = join(moves)
    room = max_tokens - 1 - rows.prefixes.lengths[onward.rows]
    in_time = np.flatnonzero(automaton.tokens_needed[onward.labels] <= room)
    return Branching(onward.select(in_time), join(gains), join(closings))


def advance(automaton: PhraseAutomaton, rows: Rows) -> tuple[Rows, Branches]:
    """Move each state over its row's last token: the rows still open, and unforeseen gains."""
    states, still_open, gains = list(rows.states), [], []
    for row, token in enumerate(rows.prefixes.last_tokens.tolist()):
        state = rows.states[row]
        after, found = automaton.advance(state, token)
        if found and token not in automaton.edges(state).special:
            gains += [_lump(rows, np.array([row]), token, phrase, np.ones(1)) for phrase in found]
        if after is not None:
            states[row] = after
            still_open.append(row)
    advanced = dataclasses.replace(rows, states=states)
    return advanced.select(np.array(still_open, np.int64)), join(gains)


def _weigh(rows: Rows, next_tokens: NextTokens, members: Ints, table: Ints) -> Branches:
    """A branch for each member and each (token, label) of the table."""
    parents = np.repeat(members, len(table))
    tokens, labels = np.tile(table.T, len(members))
    log_weights = rows.log_weights[parents]
    if len(table):
        log_weights += next_tokens.log_probabilities_at(parents, tokens)
    return Branches(parents, tokens, labels, log_weights)


def _lump(
    rows: Rows, members: Ints, tokens: Ints | int, labels: Ints | int, masses: Floats
) -> Branches:
    with np.errstate(divide="ignore"):
        log_weights = rows.log_weights[members] + np.log(np.maximum(masses, 0.0))
    return Branches(
        members, np.full(len(members), tokens), np.full(len(members), labels), log_weights
    )


def _kind_masses(
    automaton: PhraseAutomaton, next_tokens: NextTokens, members: Ints, tokens: Ints
) -> Floats:
    """The mass of ``tokens`` in each kind: (members, 3)."""
    if not len(tokens):
        return np.zeros((len(members), 3))
    pairs = np.repeat(members, len(tokens)), np.tile(tokens, len(members))
    probabilities = np.exp(next_tokens.log_probabilities_at(*pairs)).reshape(len(members), -1)
    return probabilities @ np.eye(3)[automaton.index.kinds[tokens]]


def _draw_undecided(
    automaton: PhraseAutomaton, next_tokens: NextTokens, masses: Floats, rng: np.random.Generator
) -> Ints:
    drawn = np.zeros(len(masses), np.int64)
    possible = np.flatnonzero(masses[:, UNDECIDED] > 0)
    if len(possible):
        drawn[possible] = next_tokens.select(possible).draw_in_class(
            automaton.index.classes, np.full(len(possible), UNDECIDED), rng.random(len(possible))
        )
    return drawn
