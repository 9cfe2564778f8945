"""The public names of the core."""

from rareevent.checkpoint import CheckpointError
from rareevent.estimate import Estimate
from rareevent.histogram import Histogram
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
    "CheckpointError",
    "Estimate",
    "GaussianCopula",
    "Histogram",
    "LogWeights",
    "PooledEstimate",
    "Provenance",
    "Result",
    "ScoreError",
    "Status",
    "StudentCopula",
    "load",
    "pool",
    "resample",
    "save",
    "select_by_cross_fitting",
]
