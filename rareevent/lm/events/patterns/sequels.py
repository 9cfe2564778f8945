"""What follows a rare phrase's first mention, which plain completions never show.

A model that has said a phrase tends to repeat it. So some lookaheads that reach a first mention
are drawn on to the end, with lookaheads of their own. Their decoded texts also show where the
tokenizer disagrees with the automaton.
"""

from typing import NamedTuple

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.prefixes import Prefixes
from rareevent.lm.events.patterns.automaton import Matches, PhraseAutomaton, State
from rareevent.lm.events.patterns.branching import Branching
from rareevent.lm.events.patterns.frontier import Rows, read_in_chunks
from rareevent.lm.events.patterns.lookahead import Lookahead
from rareevent.lm.events.patterns.reader import Reader

_EFFORT = 0.25  # sequels hold a small part of a count


class Sequels(NamedTuple):
    # In units of the mention's weight: the occurrences that begin after it, plus its text's true
    # count less the automaton's.
    additions: Floats
    examples: list[tuple[Ints, float]]  # whole texts that hold the phrase, with log weights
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
    reader = Reader.of(automaton, mentions.prefixes)
    is_first = reader.first_mentions[everyone, columns] == mentions.prefixes.lengths - 1
    overlaps = [_overlaps(automaton, mentions, row, max_tokens) for row in range(len(mentions))]
    later = np.array([overlap.settled for overlap in overlaps], np.float64)
    # Occurrences that span the same tokens each give a mention, and share its sequel.
    twins = reader.counts()[everyone, columns] - [overlap.spelled for overlap in overlaps]
    shares = is_first / np.maximum(twins, 1)

    def collect(rows: Rows, branching: Branching) -> None:
        gains = branching.gains
        np.add.at(later, rows.owners[gains.rows], np.exp(gains.log_weights))

    lookahead = Lookahead(
        automaton, max_tokens, collect, rng, crowd=crowd, effort=_EFFORT, focus=columns
    )
    lookahead.resume(mentions.prefixes, [overlap.under_way for overlap in overlaps])
    ends, drawn = draw_on(mentions.prefixes, is_first, reader, max_tokens, rng, lookahead)
    lookahead.finish(allowance - drawn)
    texts = Completions.of(ends, ends.tokens).texts
    true = np.array(list(map(automaton.phrase_set.count, texts, columns.tolist())))
    misread = true - reader.counts()[everyone, columns]
    examples = [
        (ends.tokens[row, :max_tokens], mentions.log_weights[row])
        for row in np.flatnonzero(shares * true)
    ]
    return Sequels(shares * (later + misread), examples, drawn + lookahead.spent)


class _Overlaps(NamedTuple):
    """The occurrences that begin inside a mention, in a later token than it does."""

    spelled: int = 0  # in full, by the mention's last token
    settled: int = 0  # for certain
    under_way: Matches = ()


def _overlaps(automaton: PhraseAutomaton, mentions: Rows, row: int, max_tokens: int) -> _Overlaps:
    phrase, length = mentions.nodes[row], mentions.prefixes.lengths[row]
    if automaton.first_only or not automaton.overlapping[phrase]:
        return _Overlaps()
    text, confirmed = State(), 0
    for position, token in enumerate(mentions.prefixes.tokens[row, :length].tolist()):
        text, found = automaton.read(text, token)
        confirmed += found.count(phrase)
        if position == mentions.starts[row]:
            text, confirmed = State(text.before), 0
    spelled = confirmed + automaton.waiting(text.rivals).count(phrase)
    return _Overlaps(spelled, spelled if length == max_tokens else confirmed, text.rivals)


def draw_on(
    prefixes: Prefixes,
    chosen: Bools,
    reader: Reader,
    max_tokens: int,
    rng: np.random.Generator,
    lookahead: Lookahead | None = None,
    goal: float = np.inf,
) -> tuple[Prefixes, int]:
    """Continue the chosen rows, of any lengths, until they end or their count reaches ``goal``.

    Returns all the rows, and how many were put through the model.
    """
    is_stop, rows, work = prefixes.model.is_stop, np.arange(len(prefixes)), 0
    finished: list[tuple[Prefixes, Ints]] = []
    while len(rows):
        stopped = is_stop[prefixes.last_tokens] & (prefixes.lengths > 0)
        going = chosen[rows] & ~stopped & (prefixes.lengths < max_tokens)
        if goal < np.inf:
            going &= reader.counts().sum(axis=1)[rows] < goal
        finished.append((prefixes.select(~going), rows[~going]))
        prefixes, rows, grown = prefixes.select(going), rows[going], []
        work += int(np.count_nonzero(prefixes.lengths))
        live = reader.roots(prefixes, rows, np.zeros(len(rows)), with_overlaps=True)
        for roots, next_tokens in read_in_chunks(live, max_tokens):
            if lookahead is not None:
                lookahead.open(roots, next_tokens)
            tokens = next_tokens.draw(rng.random(len(roots)))
            reader.read(roots.owners, roots.starts, tokens)
            grown.append(roots.prefixes.extend(tokens))
        prefixes = Prefixes.concatenate(grown or [prefixes])
    parts, places = zip(*finished, (prefixes, rows), strict=True)
    return Prefixes.concatenate(parts).select(np.argsort(np.concatenate(places))), work
