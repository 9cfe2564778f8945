"""What follows a rare phrase's first mention, which plain completions never show.

A model that has said a phrase tends to repeat it. So some lookaheads that reach a first mention
are drawn on to the end, with lookaheads of their own. Their decoded texts also show where the
tokenizer disagrees with the automaton.
"""

from typing import NamedTuple

import numpy as np

from rareevent.arrays import Floats, Ints
from rareevent.lm.phrases.automaton import PhraseAutomaton
from rareevent.lm.phrases.branching import Branching
from rareevent.lm.phrases.frontier import Rows, read_in_chunks
from rareevent.lm.phrases.lookahead import Lookahead
from rareevent.lm.phrases.reader import Reader

_EFFORT = 0.25  # sequels hold a small part of a count


class Sequels(NamedTuple):
    # In units of the mention's weight: the occurrences that begin after it, plus its text's true
    # count less the automaton's.
    additions: Floats
    examples: list[tuple[list[int], float]]  # whole texts that hold the phrase, with log weights
    spent: int  # rows put through the model


def follow_mentions(
    automaton: PhraseAutomaton,
    mentions: Rows,
    max_tokens: int,
    rng: np.random.Generator,
    crowd: int,
    allowance: float,
) -> Sequels:
    """Draw on from mentions, whose ``nodes`` are their columns."""
    columns, everyone = mentions.nodes, np.arange(len(mentions))
    model = mentions.prefixes.model
    reader = Reader(automaton, len(mentions), model.is_stop)
    reader.catch_up(mentions.prefixes)
    is_first = reader.first_mentions[everyone, columns] == mentions.prefixes.lengths - 1
    # Occurrences that end in one token each give a mention, and share its sequel.
    shares = is_first / np.maximum(reader.counts()[everyone, columns], 1)
    later = np.zeros(len(mentions))

    def collect(rows: Rows, branching: Branching) -> None:
        gains = branching.gains
        np.add.at(later, rows.owners[gains.rows], np.exp(gains.log_weights))

    lookahead = Lookahead(
        automaton, max_tokens, collect, rng, crowd=crowd, effort=_EFFORT, focus=columns
    )
    spelled, drawn = _draw_on(
        mentions, np.flatnonzero(is_first), reader, lookahead, max_tokens, rng
    )
    lookahead.finish(allowance - drawn)
    texts = model.vocabulary.decode(spelled)
    true = np.array(list(map(automaton.phrase_set.count, texts, columns.tolist())))
    misread = true - reader.counts()[everyone, columns]
    examples = [(spelled[row], mentions.log_weights[row]) for row in np.flatnonzero(shares * true)]
    return Sequels(shares * (later + misread), examples, drawn + lookahead.spent)


def _draw_on(
    mentions: Rows,
    chosen: Ints,
    reader: Reader,
    lookahead: Lookahead,
    max_tokens: int,
    rng: np.random.Generator,
) -> tuple[list[list[int]], int]:
    """Draw the chosen rows, of any lengths, to their ends: all texts' tokens, and the work."""
    prefixes, is_stop, work = mentions.prefixes, mentions.prefixes.model.is_stop, 0
    spelled = [
        row[:end] for row, end in zip(prefixes.tokens.tolist(), prefixes.lengths, strict=True)
    ]
    live = chosen[prefixes.lengths[chosen] < max_tokens]
    prefixes = prefixes.select(live)
    while len(live):
        work += len(live)
        grown = []
        for roots, next_tokens in read_in_chunks(
            reader.roots(prefixes, live, np.zeros(len(live))), max_tokens
        ):
            lookahead.open(roots, next_tokens)
            tokens = next_tokens.draw(rng.random(len(roots)))
            reader.read(roots.owners, roots.starts, tokens)
            grown.append(roots.prefixes.extend(tokens))
        prefixes = prefixes.concatenate(grown)
        visible = ~is_stop[prefixes.last_tokens]
        for row, token in zip(live[visible], prefixes.last_tokens[visible].tolist(), strict=True):
            spelled[row].append(token)
        going = visible & (prefixes.lengths < max_tokens)
        prefixes, live = prefixes.select(going), live[going]
    return spelled, work
