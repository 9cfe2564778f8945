"""The share of the pilot's effort that each mechanism gets, so that a study can switch it off."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Shares of the effort, which is about the budget. A share of 0 skips its mechanism."""

    rising_levels: float = 0.016  # one population; there is one for each factor of ten
    annealing: float = 0.012  # likewise
    members: float = 0.25
    probes: float = 0.02
    blocks: float = 0.025
    axes: float = 0.1
    gradients: float = 0.3
    corners: float = 0.04
    fitting_round: float = 0.03
    audit: float = 0.02  # in each round
    regression: bool = True  # in place of gradients, where the score has none
    symmetries: bool = True
    without: frozenset[str] = frozenset()  # families of proposals, by name
