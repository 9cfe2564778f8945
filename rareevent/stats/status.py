"""How a run ended."""

from enum import StrEnum


class Status(StrEnum):
    """How a run ended. A result's ``message`` says what to try next."""

    SUCCESS = "success"

    # The error bar holds, but the run has something to add.
    BUDGET_EXHAUSTED = "budget-exhausted"
    TIME_LIMIT = "time-limit"
    INFINITE = "infinite"

    # The error bar cannot be trusted.
    NO_HIT = "no-hit"
    LEVEL_NOT_REACHED = "level-not-reached"
    EXTINCTION = "extinction"
    TOO_FEW_SAMPLES = "too-few-samples"
    COLLAPSED_ANCESTRY = "collapsed-ancestry"
    HEAVY_TAILED_WEIGHTS = "heavy-tailed-weights"
    INFINITE_VARIANCE = "infinite-variance"
    ROUTES_DISAGREE = "routes-disagree"
    TRUNCATED = "truncated"
    UNCONVERGED_CHAINS = "unconverged-chains"
    CHAIN_NEVER_MOVED = "chain-never-moved"
    POOR_OVERLAP = "poor-overlap"
    NOT_CONVERGED = "not-converged"
    UNOBSERVED = "unobserved"

    # Outcomes of the named cross-entropy and splitting algorithms.
    PILOT_NO_HIT = "pilot-no-hit"
    NO_FINITE_MAXIMIZER = "no-finite-maximizer"
    INADMISSIBLE_PRODUCTION_PROPOSAL = "inadmissible-production-proposal"
    CONDITIONAL_SAMPLER_UNAVAILABLE = "conditional-sampler-unavailable"
    ZERO_LEVEL_ESTIMATE = "zero-level-estimate"
    ZERO_PARTICLE_PREFIX = "zero-particle-prefix"
    MUTATION_KERNEL_UNAVAILABLE = "mutation-kernel-unavailable"
