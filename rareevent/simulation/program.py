"""Running the user's simulator on points, with checked outputs."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rareevent.arrays import Bools, Floats, Ints
from rareevent.randomness.generator import ScoreGenerator
from rareevent.simulation.call_sites import CallSites
from rareevent.simulation.layout import Layout
from rareevent.simulation.streams import Streams, TooManyDraws
from rareevent.static.calls.evaluator import FailurePolicy, ScoreError

Simulate = Callable[[np.random.Generator], Any]

FAILURE_HINT = "Mend it, or pass on_failure='hit' or 'miss' to count such runs in or out."
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.int64})
# What a simulator raises at draws that it was not written for. Anything else stops the estimate.
_DOMAIN_ERRORS = (ValueError, ArithmeticError, LookupError, AssertionError, RecursionError)


class NotAScoreError(ScoreError):
    """The simulator's output has the wrong type, which no policy for failed runs excuses."""


class Trace(NamedTuple):
    """What one run did."""

    score: float  # oriented so that the event is the upper tail; NaN if the run failed
    order: bytes  # the place of each draw's stream, within the layout
    steered: int  # the draws before it left the layout or its progress reached the threshold
    # Each new height of progress, after the number of draws so far, until steering stopped.
    records: list[tuple[int, float]]
    beyond: Mapping[int, int]  # by stream, the draws beyond the layout
    failure: str

    def counts(self, layout: Layout) -> dict[int, int]:
        """The draws of each stream."""
        inside = {each: self.order.count(place) for place, each in enumerate(layout.streams)}
        return inside | {each: inside.get(each, 0) + more for each, more in self.beyond.items()}


class Batch(NamedTuple):
    """Runs to be made. See ``Streams`` for layers and changes."""

    layers: Floats  # (runs, layers, dimension)
    changes: Ints  # (runs, layers - 1)
    remote: Bools  # for each run, whether it is so improbable that a failure is no error by itself
    max_draws: Ints


@dataclass(frozen=True)
class Program:
    """The simulator, with the question that is asked of it."""

    simulate: Simulate
    sign: float
    threshold: float  # times the sign
    on_failure: FailurePolicy
    max_draws: int
    _sites: CallSites = field(default_factory=CallSites)

    def run_batch(
        self, layout: Layout, batch: Batch, width: float, rng: np.random.Generator
    ) -> dict[str, Any]:
        """A task: the traces, packed as arrays. ``rng`` serves draws that bypass the scores."""
        streams = Streams(layout, self._sites, width)
        generator, traces = ScoreGenerator(streams, rng.bit_generator), []
        rows = zip(batch.layers, *(each.tolist() for each in batch[1:]), strict=True)
        with np.errstate(all="ignore"):
            for layers, changes, remote, max_draws in rows:
                streams.start(layers, changes, max_draws)
                traces.append(self.run(generator, streams, remote))
        return _packed(traces)

    def run(self, generator: np.random.Generator, streams: Streams, remote: bool) -> Trace:
        records: list[tuple[int, float]] = []
        try:
            score, failure = self._score(generator, streams, records), ""
        except (Exception, SystemExit) as error:
            is_excused = self.on_failure != "raise" or (
                remote and isinstance(error, _DOMAIN_ERRORS)
            )
            if isinstance(error, NotAScoreError) or not is_excused:
                if not isinstance(error, ScoreError):
                    error.add_note(f"This arose in a run of the simulator. {FAILURE_HINT}")
                raise
            score, failure = math.nan, f"{type(error).__name__}: {error}"[:300]
        order = bytes(streams.order)
        steered = len(order) if streams.steered is None else streams.steered
        return Trace(score, order, steered, records, streams.beyond, failure)

    def _score(
        self, generator: np.random.Generator, streams: Streams, records: list[tuple[int, float]]
    ) -> float:
        def note(progress: float) -> None:
            if streams.steered is None:
                records.append((len(streams.order), progress))
                if progress >= self.threshold:
                    streams.stop_steering()

        try:
            score = score_of(self.simulate(generator), self.sign, note, self.max_draws)
        except TooManyDraws:
            raise ScoreError(
                f"a run of the simulator passed the limit of {self.max_draws:,} draws or yields. "
                "If it never ends, stop it once the threshold is passed; if it is just that long, "
                "raise max_draws."
            ) from None
        if math.isnan(score):
            raise ScoreError(f"a run of the simulator gave NaN or a masked value. {FAILURE_HINT}")
        return score


def score_of(
    output: Any, sign: float, note: Callable[[float], object], most_yields: float
) -> float:
    """``sign`` times the simulator's output.

    For a generator that is what it returns, or else the highest of what it yields. Each new
    height is passed to ``note``.
    """
    if type(output) in _PLAIN_NUMBERS or not isinstance(output, Iterator):
        return sign * _as_float(output, "return")
    highest, yields = -math.inf, 0
    while yields <= most_yields:
        try:
            value = next(output)
        except StopIteration as end:
            return highest if end.value is None else sign * _as_float(end.value, "return")
        yields += 1
        progress = sign * _as_float(value, "yield")
        if progress > highest:
            note(highest := progress)
        elif math.isnan(progress):
            return math.nan
    raise TooManyDraws


def _as_float(value: Any, verb: str) -> float:
    if type(value) in _PLAIN_NUMBERS:
        return float(value)
    if isinstance(value, np.ndarray | np.bool_) and value.size == 1:
        value = math.nan if np.ma.is_masked(value) else value.item()
    if not isinstance(value, Real):
        raise NotAScoreError(f"the simulator must {verb} one real number, got {value!r:.80}")
    return float(value)


def _packed(traces: list[Trace]) -> dict[str, Any]:
    scores, orders, steered, records, beyond, failures = zip(*traces, strict=True)
    return {
        "scores": np.array(scores),
        "sizes": np.array([steered, *([*map(len, each)] for each in (orders, records, beyond))]),
        "orders": np.frombuffer(b"".join(orders), np.uint8),
        "records": np.array([each for run in records for each in run], np.float64),
        "beyond": np.array([each for run in beyond for each in run.items()], np.int64),
        "failure": np.array(next(filter(None, failures), "")),
    }


def unpacked(output: Mapping[str, Any]) -> Iterator[Trace]:
    orders, failure = output["orders"].tobytes(), str(output["failure"])
    records, beyond = output["records"].tolist(), output["beyond"].tolist()
    draw = record = stream = 0
    for score, (steered, draws, heights, streams) in zip(
        output["scores"].tolist(), output["sizes"].T.tolist(), strict=True
    ):
        draw, record, stream = draw + draws, record + heights, stream + streams
        yield Trace(
            score,
            orders[draw - draws : draw],
            steered,
            records[record - heights : record],
            dict(beyond[stream - streams : stream]),
            failure if math.isnan(score) else "",
        )
