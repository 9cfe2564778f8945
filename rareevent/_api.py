"""The public names of the core."""

from rareevent.markov.estimator import hitting_probability
from rareevent.markov.named.adaptive_multilevel_splitting import adaptive_multilevel_splitting
from rareevent.markov.named.bias import GridCrossing, brownian_grid_crossing, perturbation_bound
from rareevent.markov.named.finite import StoppedKernel, finite_log_normalizers, stopped_kernel
from rareevent.markov.named.stopped import StoppedEstimate, simulate_stopped
from rareevent.markov.rates.estimator import mean_hitting_time, stationary_probability
from rareevent.markov.rates.result import RateCurve, RateEstimate
from rareevent.markov.result import HittingEstimate, HittingTime
from rareevent.multistate.estimators import mbar, mbar_tilted
from rareevent.multistate.reweighting import Reweighting
from rareevent.randomness.standard_library import as_random
from rareevent.runtime.checkpoint import CheckpointError
from rareevent.runtime.evaluations import Evaluations, load_evaluations
from rareevent.runtime.storage import VERSION, load, save
from rareevent.simulation.estimator import simulation_probability
from rareevent.simulation.result import FailingRun, SimulationEstimate, SourceLine
from rareevent.smc.draws import standard_normals
from rareevent.smc.model import FeynmanKac
from rareevent.smc.moves import CrankNicolson, Metropolis, Move
from rareevent.smc.normalizers import ParticleEstimate, feynman_kac
from rareevent.smc.resampling import resample
from rareevent.smc.update import ParticleUpdate, particle_update
from rareevent.static.calls.evaluator import ScoreError
from rareevent.static.estimator import probability
from rareevent.static.events import Event, Maximum
from rareevent.static.expectations import expectation
from rareevent.static.inputs.copulas import GaussianCopula, StudentCopula
from rareevent.static.inputs.moments import from_moments
from rareevent.static.named.admissibility import Verdict, check_admissible
from rareevent.static.named.approximation import Approximation, ApproximationError
from rareevent.static.named.conditioned import zero_variance_proposal
from rareevent.static.named.cross_entropy import CrossEntropyEstimate, cross_entropy
from rareevent.static.named.efficiency import (
    Efficiency,
    RaritySweep,
    gaussian_tail_bounds,
    gaussian_tilt_efficiency,
    measure_efficiency,
    rarity_sweep,
)
from rareevent.static.named.families import Bernoulli, Categorical, Exponential, Gamma
from rareevent.static.named.finite_cross_entropy import CrossEntropyChoice, finite_cross_entropy
from rareevent.static.named.finite_variance import check_finite_variance
from rareevent.static.named.form import form, sorm
from rareevent.static.named.gaussians import Gaussian, GaussianMixture
from rareevent.static.named.importance_sampling import ImportanceEstimate, importance_sampling
from rareevent.static.named.independent_splitting import (
    IndependentSplittingEstimate,
    independent_splitting,
    level_probabilities,
    sir_variance_bound,
    splitting_relative_variance,
    splitting_variance_bound,
    tail_samplers,
)
from rareevent.static.named.laws import Family, Law
from rareevent.static.named.regions import Box, FiniteSet, HalfSpace, Interval
from rareevent.static.named.splitting import SplittingEstimate, adaptive_splitting, sir_splitting
from rareevent.static.readings.modes import FailureMode
from rareevent.static.readings.reweighting import FragilityCurve
from rareevent.static.readings.sensitivities import Sensitivities, Sensitivity
from rareevent.static.result import EventSamples, ProbabilityEstimate
from rareevent.stats.chain_diagnostics import (
    ChainDiagnostics,
    chain_mean,
    diagnose_chains,
    effective_sample_size,
    split_r_hat,
)
from rareevent.stats.control_variates import cross_fit
from rareevent.stats.estimate import Estimate
from rareevent.stats.exceedance_curve import ExceedanceCurve
from rareevent.stats.histogram import Histogram
from rareevent.stats.pooling import PooledEstimate, pool
from rareevent.stats.provenance import Provenance
from rareevent.stats.result import Result
from rareevent.stats.selection import select_by_cross_fitting
from rareevent.stats.status import Status
from rareevent.stats.weights import LogWeights

__version__ = VERSION

__all__ = [
    "Approximation",
    "ApproximationError",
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
    "Evaluations",
    "Event",
    "EventSamples",
    "ExceedanceCurve",
    "Exponential",
    "FailingRun",
    "FailureMode",
    "Family",
    "FeynmanKac",
    "FiniteSet",
    "FragilityCurve",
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
    "Maximum",
    "Metropolis",
    "Move",
    "ParticleEstimate",
    "ParticleUpdate",
    "PooledEstimate",
    "ProbabilityEstimate",
    "Provenance",
    "RaritySweep",
    "RateCurve",
    "RateEstimate",
    "Result",
    "Reweighting",
    "ScoreError",
    "Sensitivities",
    "Sensitivity",
    "SimulationEstimate",
    "SourceLine",
    "SplittingEstimate",
    "Status",
    "StoppedEstimate",
    "StoppedKernel",
    "StudentCopula",
    "Verdict",
    "adaptive_multilevel_splitting",
    "adaptive_splitting",
    "as_random",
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
    "form",
    "from_moments",
    "gaussian_tail_bounds",
    "gaussian_tilt_efficiency",
    "hitting_probability",
    "importance_sampling",
    "independent_splitting",
    "level_probabilities",
    "load",
    "load_evaluations",
    "mbar",
    "mbar_tilted",
    "mean_hitting_time",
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
    "simulation_probability",
    "sir_splitting",
    "sir_variance_bound",
    "sorm",
    "split_r_hat",
    "splitting_relative_variance",
    "splitting_variance_bound",
    "standard_normals",
    "stationary_probability",
    "stopped_kernel",
    "tail_samplers",
    "zero_variance_proposal",
]
