"""The public names of the core."""

from rareevent.chain_diagnostics import (
    ChainDiagnostics,
    chain_mean,
    diagnose_chains,
    effective_sample_size,
    split_r_hat,
)
from rareevent.checkpoint import CheckpointError
from rareevent.control_variates import cross_fit
from rareevent.draws import standard_normals
from rareevent.efficiency import (
    Efficiency,
    RaritySweep,
    gaussian_tail_bounds,
    gaussian_tilt_efficiency,
    measure_efficiency,
    rarity_sweep,
)
from rareevent.estimate import Estimate
from rareevent.histogram import Histogram
from rareevent.multistate.estimators import mbar, mbar_tilted
from rareevent.multistate.reweighting import Reweighting
from rareevent.particles.bias import GridCrossing, brownian_grid_crossing, perturbation_bound
from rareevent.particles.finite import StoppedKernel, finite_log_normalizers, stopped_kernel
from rareevent.particles.hitting.adaptive import adaptive_multilevel_splitting
from rareevent.particles.hitting.estimator import hitting_probability
from rareevent.particles.hitting.result import HittingEstimate, HittingTime
from rareevent.particles.model import FeynmanKac
from rareevent.particles.moves import CrankNicolson, Metropolis, Move
from rareevent.particles.nested import (
    IndependentSplittingEstimate,
    independent_splitting,
    level_probabilities,
    sir_variance_bound,
    splitting_relative_variance,
    splitting_variance_bound,
    tail_samplers,
)
from rareevent.particles.normalizers import ParticleEstimate, feynman_kac
from rareevent.particles.splitting import SplittingEstimate, adaptive_splitting, sir_splitting
from rareevent.particles.stopped import StoppedEstimate, simulate_stopped
from rareevent.particles.update import ParticleUpdate, particle_update
from rareevent.pooling import PooledEstimate, pool
from rareevent.resampling import resample
from rareevent.result import Provenance, Result
from rareevent.run import VERSION
from rareevent.selection import select_by_cross_fitting
from rareevent.static.admissibility import Verdict, check_admissible
from rareevent.static.conditioned import zero_variance_proposal
from rareevent.static.copulas import GaussianCopula, StudentCopula
from rareevent.static.default import probability
from rareevent.static.entropy_candidates import CrossEntropyChoice, finite_cross_entropy
from rareevent.static.entropy_levels import CrossEntropyEstimate, cross_entropy
from rareevent.static.events import Event
from rareevent.static.expectations import expectation
from rareevent.static.families import Bernoulli, Categorical, Exponential, Gamma
from rareevent.static.gaussians import Gaussian, GaussianMixture
from rareevent.static.importance import ImportanceEstimate, importance_sampling
from rareevent.static.laws import Family, Law
from rareevent.static.modes import FailureMode
from rareevent.static.regions import Box, FiniteSet, HalfSpace, Interval
from rareevent.static.reliability import EventSamples, ProbabilityEstimate
from rareevent.static.simulator import ScoreError
from rareevent.static.tail_sample import ExceedanceCurve
from rareevent.static.variance import check_finite_variance
from rareevent.status import Status
from rareevent.storage import load, save
from rareevent.weights import LogWeights

__version__ = VERSION

__all__ = [
    "Bernoulli",
    "Box",
    "Categorical",
    "ChainDiagnostics",
    "CheckpointError",
    "CrankNicolson",
    "CrossEntropyChoice",
    "CrossEntropyEstimate",
    "Efficiency",
    "Estimate",
    "Event",
    "EventSamples",
    "ExceedanceCurve",
    "Exponential",
    "FailureMode",
    "Family",
    "FeynmanKac",
    "FiniteSet",
    "Gamma",
    "Gaussian",
    "GaussianCopula",
    "GaussianMixture",
    "GridCrossing",
    "HalfSpace",
    "Histogram",
    "HittingEstimate",
    "HittingTime",
    "ImportanceEstimate",
    "IndependentSplittingEstimate",
    "Interval",
    "Law",
    "LogWeights",
    "Metropolis",
    "Move",
    "ParticleEstimate",
    "ParticleUpdate",
    "PooledEstimate",
    "ProbabilityEstimate",
    "Provenance",
    "RaritySweep",
    "Result",
    "Reweighting",
    "ScoreError",
    "SplittingEstimate",
    "Status",
    "StoppedEstimate",
    "StoppedKernel",
    "StudentCopula",
    "Verdict",
    "adaptive_multilevel_splitting",
    "adaptive_splitting",
    "brownian_grid_crossing",
    "chain_mean",
    "check_admissible",
    "check_finite_variance",
    "cross_entropy",
    "cross_fit",
    "diagnose_chains",
    "effective_sample_size",
    "expectation",
    "feynman_kac",
    "finite_cross_entropy",
    "finite_log_normalizers",
    "gaussian_tail_bounds",
    "gaussian_tilt_efficiency",
    "hitting_probability",
    "importance_sampling",
    "independent_splitting",
    "level_probabilities",
    "load",
    "mbar",
    "mbar_tilted",
    "measure_efficiency",
    "particle_update",
    "perturbation_bound",
    "pool",
    "probability",
    "rarity_sweep",
    "resample",
    "save",
    "select_by_cross_fitting",
    "simulate_stopped",
    "sir_splitting",
    "sir_variance_bound",
    "split_r_hat",
    "splitting_relative_variance",
    "splitting_variance_bound",
    "standard_normals",
    "stopped_kernel",
    "tail_samplers",
    "zero_variance_proposal",
]
