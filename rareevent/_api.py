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
from rareevent.static.copulas import GaussianCopula, StudentCopula
from rareevent.static.simulator import ScoreError
from rareevent.status import Status
from rareevent.storage import load, save
from rareevent.weights import LogWeights

__version__ = VERSION

__all__ = [
    "ChainDiagnostics",
    "CheckpointError",
    "Estimate",
    "FeynmanKac",
    "GaussianCopula",
    "Histogram",
    "HittingEstimate",
    "HittingTime",
    "LogWeights",
    "ParticleEstimate",
    "ParticleUpdate",
    "PooledEstimate",
    "Provenance",
    "Result",
    "Reweighting",
    "ScoreError",
    "Status",
    "StudentCopula",
    "chain_mean",
    "cross_fit",
    "diagnose_chains",
    "effective_sample_size",
    "feynman_kac",
    "hitting_probability",
    "load",
    "mbar",
    "mbar_tilted",
    "particle_update",
    "pool",
    "resample",
    "save",
    "select_by_cross_fitting",
    "split_r_hat",
    "standard_normals",
]
