"""The pilot: search for the event, fit proposals to the findings, and audit the best."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rareevent.arrays import Floats
from rareevent.smc.draws import normal_points
from rareevent.static.effort import Effort
from rareevent.static.findings import Chains, Findings
from rareevent.static.normal_space.normal_problem import NormalProblem
from rareevent.static.pilot.audit import UNCOVERED, Audit, audit
from rareevent.static.pilot.rounds import Round, gather_evidence
from rareevent.static.proposals.choice import SAFEST, choice_among
from rareevent.static.proposals.families import FAMILIES, half_spaces
from rareevent.static.proposals.mixture import Mixture
from rareevent.static.search import probes, routes
from rareevent.static.search.corners import descend_to_corners
from rareevent.static.search.design_points import find_design_points
from rareevent.static.search.members import linearise_members
from rareevent.stats.estimate import Estimate

_DIRECT_SEARCHES = (
    linearise_members,
    probes.probe_widely,
    probes.probe_blocks,
    probes.probe_axes,
    find_design_points,
)
_FURTHER_SEARCHES = (routes.search_harder, routes.anneal_inputs, descend_to_corners)
_COMMON = 0.25  # from here on plain sampling is about as good as any
_SEARCH_END = 0.72  # of the calls that the pilot may spend
_MOSTLY = 0.5  # of the hits may lie apart from the design points
_MOST_ROUNDS = 8
_LEAST_DRAWS, _MOST_DRAWS = 200, 6_000
_ROUND_FLOATS = 1_000_000
_LEADING_SHARE = 0.15
_ROUGH_ERROR = 0.1  # beside which a minor mode hardly matters
_WEIGHTY = 6.0  # in logs, from the event's probability
_DECISIVE_SIZE = 100
_KEPT_LEADS = 2_000


@dataclass(frozen=True)
class Pilot:
    """What has been learned. With no ``audit`` there is no proposal."""

    findings: Findings
    plain: Estimate | None = None
    rounds: tuple[Round, ...] = ()  # the last few
    audit: Audit | None = None

    @classmethod
    def before_any_call(cls, problem: NormalProblem) -> "Pilot":
        """Hits that were paid for earlier are leads, and the nearer ones serve as samples too."""
        findings, hits = Findings.nothing(problem.dimension), problem.known_hits[::-1]
        if not len(hits):
            return cls(findings)
        squares = np.square(hits).sum(axis=1)
        near = hits[squares < np.quantile(squares, 0.3) + 3 * math.sqrt(2 * problem.dimension) + 6]
        chains = (Chains(near[:_KEPT_LEADS]),) * (len(near) >= 20)
        return cls(replace(findings, leads=hits[:_KEPT_LEADS], chains=chains))

    def confirms(self, former: "Pilot") -> bool:
        """Whether nothing suggests a mode still to be found.

        Either design points explain all that the searches met, or a stage has changed nothing.
        """
        if self.audit is None or routes.is_mapped(self.findings):
            return True
        if former.audit is None:
            return False
        noise = math.sqrt(1 / self.audit.size + 1 / former.audit.size)
        return self.audit.log_mean - former.audit.log_mean < 2.5 * noise

    @property
    def is_common(self) -> bool:
        return self.plain is not None and self.plain.value >= _COMMON and self.audit is None


def improve(pilot: Pilot, effort: Effort) -> Pilot:
    """One stage, which keeps what earlier ones learned."""
    problem, first_call, allowed = effort.problem, effort.problem.calls, effort.take()
    size = min(routes.population_size(effort, effort.tuning.rising_levels or 0.01), allowed)
    points = normal_points(size, problem.dimension, effort.rng)
    plain = points, problem.calibrate(points)
    if problem.seeks_threshold and pilot.plain is None:
        problem.threshold = routes.seek_threshold(effort, plain)
    pilot = replace(
        pilot, plain=Estimate.from_hits(int(np.sum(plain[1] >= problem.threshold)), size)
    )
    if problem.is_probability and pilot.is_common:
        return pilot
    searching = replace(effort, limit=first_call + int(_SEARCH_END * allowed))
    findings = pilot.findings
    chains = findings.chains[:1]
    findings = replace(findings, leads=findings.leads[:_KEPT_LEADS], runs=(), chains=chains)
    findings = _search(searching, findings, plain)
    pilot = replace(pilot, findings=findings)
    return _adapt(pilot, effort) if findings.has_hits else pilot


def _search(effort: Effort, findings: Findings, plain: tuple[Floats, Floats]) -> Findings:
    """On a small budget particles are weak, and take many short rounds. So they come last."""
    is_ample = effort.calls >= routes.AMPLE_EFFORT
    if is_ample:
        findings = routes.raise_levels(effort, findings, plain)
    for search in _DIRECT_SEARCHES:
        findings = search(effort, findings)
    if not is_ample:
        if len(findings.design_points) and routes.is_mapped(findings, _MOSTLY):
            return findings
        findings = routes.raise_levels(effort, findings, plain)
        if findings.runs:
            findings = find_design_points(effort, findings)
    for search in _FURTHER_SEARCHES:
        findings = search(effort, findings)
    return findings


def _adapt(pilot: Pilot, effort: Effort) -> Pilot:
    """Fit every family, draw a round, choose and audit; and repeat while that pays."""
    problem, tuning, errors = effort.problem, effort.tuning, []
    every_family = [x for x in (*FAMILIES, *problem.families) if x.__name__ not in tuning.without]
    families = every_family
    size = max(tuning.fitting_round * effort.calls, min(_LEAST_DRAWS, 0.08 * effort.calls))
    for number in range(_MOST_ROUNDS):
        size = min(size, max(_ROUND_FLOATS / problem.dimension, 1_500), _MOST_DRAWS)
        if (draws := int(min(size, 0.7 * effort.take()))) < size / 2 and (number or draws < 8):
            break
        findings, former = pilot.findings, pilot.audit.choice if pilot.audit else None
        evidence = gather_evidence(problem, findings, pilot.rounds)
        choice = choice_among(families, evidence, former)
        if choice is None:
            break
        last = Round.draw(problem, choice.exploring(), draws, effort.rng).after(pilot.rounds)
        if not len(last.points):
            if number and findings.runs:
                break
            continue
        checked = audit(effort, findings, choice, last)
        findings = _after_audit(effort, findings, checked)
        pilot = replace(pilot, findings=findings, rounds=(*pilot.rounds[-2:], last), audit=checked)
        errors.append(checked.error(effort.calls // 2))
        if _has_settled(pilot, errors, effort.calls // 2):
            if (further := _from_uncovered_leads(effort, findings, checked)) is None:
                break
            pilot, families = replace(pilot, findings=further), every_family
            continue
        if last.size > _DECISIVE_SIZE and number and not checked.lacks_a_part(effort.calls // 2):
            alive = {family for family, _ in checked.choice.without_losers.shares}
            families = [each for each in families if each.__name__ in alive | {SAFEST[0]}]
        size *= 1.2 if last.size < 2 * problem.dimension + 20 else 1
    return pilot


def _after_audit(effort: Effort, findings: Findings, checked: Audit) -> Findings:
    """The witnesses join the findings, and descents start from those that the proposal lacks."""
    if not len(witnesses := checked.witnesses):
        return findings
    is_planar = checked.choice.family_share(half_spaces.__name__) > 0.3
    if is_planar and checked.lacks_a_part(effort.calls // 2):
        log_terms = checked.choice.proposal.log_weights(witnesses) - checked.log_mean
        missed = Chains(witnesses[log_terms > math.log(30)])
        alone = replace(findings, leads=witnesses[:0], chains=(missed,))
        found = find_design_points(replace(effort, calls=effort.take(0.25)), alone)
        findings = replace(findings, design_points=found.design_points, normals=found.normals)
    return findings.continued_by(witnesses)


def _from_uncovered_leads(effort: Effort, findings: Findings, checked: Audit) -> Findings | None:
    """Chains do not cross to a separate mode, but leads may lie in one. None if they show none."""
    choice, draws = checked.choice, effort.calls // 2
    leading = [name for name, share in choice.shares.items() if share > _LEADING_SHARE]
    if effort.calls < routes.AMPLE_EFFORT:
        return None
    if routes.is_mapped(findings) or not leading or checked.error(draws) > _ROUGH_ERROR:
        return None
    fitted = Mixture.joining([choice.candidates[x] for x in leading], [1.0] * len(leading))

    def uncovered(points: Floats) -> Floats:
        return points[fitted.log_weights(points) > choice.log_probability + UNCOVERED]

    alone = replace(
        findings, leads=uncovered(findings.leads[:_KEPT_LEADS]), corners=findings.leads[:0]
    )
    found = descend_to_corners(replace(effort, calls=effort.take(0.5)), alone)
    new = uncovered(found.corners)
    if not (np.square(new).sum(axis=1) / 2 < _WEIGHTY - choice.log_probability).any():
        return None
    return replace(findings, chains=found.chains).adding(corners=new)


def _has_settled(pilot: Pilot, errors: list[float], draws: int) -> bool:
    """Whether another round is unlikely to repay its calls."""
    assert pilot.audit is not None
    variance, size = pilot.audit.variance(draws), pilot.audit.size
    is_whole = not pilot.audit.lacks_a_part(draws)
    if len(errors) < 2:
        return variance < 0.3 and is_whole and size > 50
    if variance < 3 and is_whole and size > 30:
        return True
    if errors[-1] < 0.8 * min(errors[:-1]):
        return False
    splitting = min((run.error(draws) for run in pilot.findings.runs), default=math.inf)
    if errors[-1] > splitting:
        return len(errors) >= 3
    return is_whole and size > 15 and (variance < 12 or len(errors) >= 4)
