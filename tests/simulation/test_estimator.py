import json
import math
import random
from pathlib import Path

import joblib
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import rareevent
from rareevent import simulation_probability
from rareevent.cli import main
from rareevent.runtime.checkpoint import CheckpointError
from rareevent.static.calls.evaluator import ScoreError
from rareevent.static.proposals.families import FAMILIES
from rareevent.static.solver import solve
from rareevent.static.tuning import Tuning
from validation.problems.simulators import simulators

SIMULATORS = {each.name: each for each in simulators()}


def holds(estimate, truth):
    """Whether the 99.9% interval of a reliable estimate does."""
    low, high = estimate.confidence_interval(0.999)
    return estimate.reliable and low <= truth <= high


def load(rng):
    idle = rng.random()
    demand = rng.normal(size=5).sum()
    return demand - rng.normal() + 0 * idle


@pytest.fixture(scope="module")
def overload():
    return simulation_probability(load, 11, budget=4_000, rng=0)


@pytest.mark.parametrize(
    ("name", "budget", "error"),
    [
        ("simpy_queue", 10_000, 0.3),
        ("annual_loss", 10_000, 0.05),
        ("permutation_test", 30_000, 0.15),
        ("repairs", 10_000, 0.1),
    ],
)
def test_exact_answers(name, budget, error):
    known = SIMULATORS[name]
    estimate = simulation_probability(known.simulate, known.threshold, budget=budget, rng=0)
    assert holds(estimate, known.probability)
    assert estimate.relative_error < error
    assert estimate.work <= budget
    for index, run in enumerate(estimate.failing_runs):
        assert estimate.replay(known.simulate, index) == run.score >= known.threshold
    assert estimate.failing_runs


def test_the_rest_of_the_tail():
    overload = simulation_probability(load, 11, budget=30_000, rng=0)
    law = stats.norm(0, math.sqrt(6))
    assert holds(overload, law.sf(11))
    assert holds(overload.exceedance(7), law.sf(7))
    assert holds(overload.quantile(1e-5), law.isf(1e-5))
    assert holds(overload.expected_shortfall(), 6 * law.pdf(11) / law.sf(11))


def test_the_lines_that_the_event_leans_on(overload):
    demand, capacity, idle = overload.lines
    assert (demand.code, demand.direction) == ("rng.normal(size=5)", "high")
    assert (capacity.code, capacity.direction) == ("rng.normal()", "low")
    assert (demand.file, demand.line) == (__file__, load.__code__.co_firstlineno + 2)
    assert [demand.share, capacity.share, idle.share] == pytest.approx([5 / 6, 1 / 6, 0], abs=0.06)
    assert "rng.normal(size=5)" in overload.summary()


def test_a_saved_run_replays_through_changed_code(overload, tmp_path):
    rareevent.save(overload, tmp_path / "saved")
    saved = rareevent.load(tmp_path / "saved")

    def rewritten(rng):
        rng.random()
        return sum(rng.normal() for _ in range(5)) - rng.normal()

    assert saved.replay(rewritten, 1) == pytest.approx(overload.failing_runs[1].score)
    with pytest.raises(ValueError, match="no more draws"):
        saved.replay(lambda rng: rng.random(8).sum())
    with pytest.raises(ValueError, match="index must be at most"):
        saved.replay(load, 5)


def test_a_generator_is_scored_by_its_extreme_yield_or_by_what_it_returns():
    def falls(rng):
        for _ in range(6):
            yield rng.normal()

    def ends(rng):
        yield from falls(rng)
        return rng.normal()

    for simulate, truth in ((falls, 1 - stats.norm.sf(-4) ** 6), (ends, stats.norm.cdf(-4))):
        estimate = simulation_probability(simulate, -4, tail="lower", budget=4_000, rng=0)
        assert holds(estimate, truth)
        assert estimate.replay(simulate) <= -4


def test_streams_that_only_the_event_reaches_get_room():
    def simulate(rng):
        first = rng.normal()
        if first < 2.6 or (second := rng.normal()) < 2.6:
            return min(first, 2.6) if first < 2.6 else 5.2 + second / 100
        return 10 + rng.normal(size=30).sum() / math.sqrt(30)

    estimate = simulation_probability(simulate, 13, budget=20_000, rng=0)
    assert holds(estimate, stats.norm.sf(2.6) ** 2 * stats.norm.sf(3))
    assert "rng.normal(size=30)" in [line.code for line in estimate.lines if line.share > 0.1]


@pytest.mark.parametrize("source", ["random", "own", "bits"])
def test_outside_randomness_is_reported_and_the_answer_holds(source):
    own, standard = np.random.default_rng(0), random.Random(0)

    def simulate(rng):
        bits = np.random.Generator(rng.bit_generator)
        noise = {"random": standard.gauss, "own": own.normal, "bits": bits.normal}[source](0, 0.5)
        return rng.normal(size=4).sum() + noise

    estimate = simulation_probability(simulate, 8, budget=4_000, rng=0, n_jobs=2)
    assert holds(estimate, stats.norm.sf(8 / math.sqrt(4.25)))
    assert not estimate.repeatable
    assert "outside randomness" in estimate.summary()
    with pytest.raises(ValueError, match="randomness of its own"):
        estimate.replay(simulate)


def test_outside_randomness_on_a_rare_path_is_found_too():
    standard = random.Random(0)

    def simulate(rng):
        score = rng.normal()
        return score + standard.random() if score > 4 else score

    estimate = simulation_probability(simulate, 4, budget=2_000, rng=0)
    assert holds(estimate, stats.norm.sf(4))
    assert not estimate.repeatable


def test_outside_randomness_behind_a_yes_or_no_is_found_before_workers_repeat_it():
    own = np.random.default_rng(0)

    def simulate(rng):
        return rng.normal() > 3.5 and own.random() < 0.1

    estimate = simulation_probability(simulate, 1, budget=5_000, rng=0, n_jobs=2)
    assert holds(estimate, 0.1 * stats.norm.sf(3.5))
    assert not estimate.repeatable


def test_splitting_by_replay(pose):
    """With no proposal to choose. The six steps must all go up."""

    def climb(rng):
        height = 0
        while height < 6 and rng.random() < 0.15:
            yield (height := height + 1)

    problem = pose(climb, 6)
    problem.budget, problem.families = 12_000, ()
    tuning = Tuning(annealing=0, without=frozenset(each.__name__ for each in FAMILIES))
    solution = solve(problem, np.random.default_rng(0), tuning=tuning)
    assert solution.final.sample.method == "splitting"
    assert problem.used_replay
    assert holds(solution.estimate, 0.15**6)
    assert solution.estimate.relative_error < 0.25


def test_an_error_or_a_time_sizes_the_estimate():
    loose = simulation_probability(load, 11, relative_error=0.1, rng=0)
    assert loose.relative_error < 0.1
    assert loose.work < 10_000
    short = simulation_probability(load, 11, relative_error=1e-5, budget=2_000, rng=0)
    assert short.status == "budget-exhausted"
    assert simulation_probability(load, 1, time_limit=0.01, rng=0).work < 10_000


def endless(rng):
    while True:
        try:
            rng.random()
        except Exception:
            continue


def chatty(rng):
    while True:
        yield 0


@pytest.mark.parametrize(
    ("simulate", "message"),
    [
        (endless, "limit of 5,000 draws"),
        (chatty, "limit of 5,000 draws or yields"),
        (lambda rng: rng.random(10**12).sum(), "limit of 5,000 draws"),
        (lambda rng: None, "must return one real number, got None"),
        (lambda rng: rng.random(2), "must return one real number"),
        (lambda rng: rng.random() * math.nan, "NaN"),
        (lambda rng: np.ma.masked, "masked"),
        (lambda rng: np.random.default_rng(1).random(), "draws nothing from its argument"),
    ],
)
def test_a_simulator_that_gives_no_score_is_refused(simulate, message):
    with pytest.raises(ValueError, match=message):
        simulation_probability(simulate, 1, max_draws=5_000, rng=0)


def test_failed_runs_are_an_error_only_where_they_matter():
    def failing_beyond(limit):
        return lambda rng: [0.0][int((score := rng.normal()) > limit)] + score

    assert holds(
        simulation_probability(failing_beyond(9), 3, budget=2_000, rng=0), stats.norm.sf(3)
    )
    with pytest.raises((IndexError, ScoreError), match="index out of range"):
        simulation_probability(failing_beyond(5.2), 5, budget=2_000, rng=0)
    counted = simulation_probability(failing_beyond(3), 9, on_failure="hit", budget=2_000, rng=0)
    assert holds(counted, stats.norm.sf(3))
    assert counted.failed_runs > 0


@pytest.mark.parametrize("budget", [1, 7, 40, 300, 600])
def test_a_small_budget_is_kept(budget):
    runs = []

    def simulate(rng):
        runs.append(rng.normal())
        return runs[-1]

    estimate = simulation_probability(simulate, 0.5, budget=budget, rng=0)
    assert estimate.work == len(runs) <= budget
    low, high = estimate.confidence_interval(0.999)
    assert low <= stats.norm.sf(0.5) <= high


def test_a_crash_after_the_final_stage_keeps_the_estimate(overload):
    runs = iter(range(int(overload.work) - 2))
    estimate = simulation_probability(
        lambda rng: 0 * next(runs) + load(rng), 11, budget=4_000, rng=0
    )
    assert estimate.value == overload.value
    assert "no failing runs" in estimate.summary()


def test_a_cheap_simulator_gets_more_runs():
    """The noise is beyond the reach of any proposal, so only more runs can help."""
    noise = random.Random(0)
    estimate = simulation_probability(lambda rng: noise.random(), 0.93, rng=0)
    assert holds(estimate, 0.07)
    assert estimate.relative_error < 0.02
    assert 30_000 < estimate.work <= estimate.provenance.settings["budget"]


def test_workers_give_the_same_result(overload):
    with joblib.parallel_config(backend="loky"):
        shared = simulation_probability(load, 11, budget=4_000, rng=0, n_jobs=2)
    assert shared.to_dict() == overload.to_dict()


def test_a_checkpoint_resumes_and_knows_its_simulator(overload, tmp_path):
    state = {"runs": 0, "stop": 3_000, "factor": 1}

    def simulate(rng):
        state["runs"] += 1
        if state["runs"] == state["stop"]:
            raise KeyboardInterrupt
        return state["factor"] * load(rng)

    def estimate():
        return simulation_probability(simulate, 11, budget=4_000, rng=0, checkpoint=tmp_path / "c")

    with pytest.raises(KeyboardInterrupt):
        estimate()
    assert estimate().value == overload.value
    assert state["runs"] < 4_800
    state["factor"] = 1.1
    with pytest.raises(CheckpointError):
        estimate()


def test_pooling_tells_simulators_apart(overload):
    again = simulation_probability(load, 11, budget=2_000, rng=1)
    assert rareevent.pool([overload, again]).work == overload.work + again.work
    other = simulation_probability(lambda rng: 2 * load(rng), 11, budget=2_000, rng=1)
    with pytest.raises(ValueError, match="simulate"):
        rareevent.pool([overload, other])


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("queue.py").write_text("threshold = 9\ndef simulate(rng):\n    return rng.exponential()\n")
    line = "simulation queue.py --budget 2000 --seed 0 --json --save saved"
    [answer] = json.loads(CliRunner().invoke(main, line.split()).stdout)["results"]
    assert answer["value"] == pytest.approx(math.exp(-9), rel=4 * answer["relative_error"])
    assert answer["lines"][0]["line"] == 3
    Path("queue.py").write_text(
        "def simulate(rng):\n    print('hello')\n    return rng.exponential()"
    )
    replayed = CliRunner().invoke(main, ["replay", "queue.py", "saved"])
    score = rareevent.load("saved").failing_runs[0].score
    assert replayed.output.startswith(f"hello\nscore {score:g};")
