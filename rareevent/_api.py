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
from rareevent.estimate import Estimate
from rareevent.histogram import Histogram
from rareevent.multistate.estimators import mbar, mbar_tilted
from rareevent.multistate.reweighting import Reweighting
from rareevent.particles.hitting.estimator import hitting_probability
from rareevent.particles.hitting.result import HittingEstimate, HittingTime
from rareevent.particles.model import FeynmanKac
from rareevent.particles.normalizers import ParticleEstimate, feynman_kac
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
    "CrossEntropyChoice",
    "CrossEntropyEstimate",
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
    "HalfSpace",
    "Histogram",
    "HittingEstimate",
    "HittingTime",
    "ImportanceEstimate",
    "Interval",
    "Law",
    "LogWeights",
    "ParticleEstimate",
    "ParticleUpdate",
    "PooledEstimate",
    "ProbabilityEstimate",
    "Provenance",
    "Result",
    "Reweighting",
    "ScoreError",
    "Status",
    "StudentCopula",
    "Verdict",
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
    "hitting_probability",
    "importance_sampling",
    "load",
    "mbar",
    "mbar_tilted",
    "particle_update",
    "pool",
    "probability",
    "resample",
    "save",
    "select_by_cross_fitting",
    "split_r_hat",
    "standard_normals",
    "zero_variance_proposal",
]
