"""Expectations and rare-event probabilities under language models."""

from rareevent.extras import require_extra

require_extra("lm", "torch", "transformers")

from rareevent.lm.comparison import EstimatorComparison, compare_estimators
from rareevent.lm.completions import Completions
from rareevent.lm.enumeration import enumerate_completions
from rareevent.lm.events import probability
from rareevent.lm.expectations import expectation
from rareevent.lm.generation import sample
from rareevent.lm.gradient_noise import GradientVariance, gradient_variance
from rareevent.lm.gradients import sequence_loss
from rareevent.lm.histograms import histogram
from rareevent.lm.loading import load
from rareevent.lm.log_probability import LogProbability
from rareevent.lm.losses import KL, Brier, Entropy, PowerRegret
from rareevent.lm.model import Model
from rareevent.lm.observables import Batched, Observable, Tracker
from rareevent.lm.paths.estimator import PathHistogram, path_sampling
from rareevent.lm.paths.learned import LearnedPotential
from rareevent.lm.phrases.count import Count, EachCount
from rareevent.lm.phrases.mention import PhraseProbability
from rareevent.lm.phrases.ngrams import NgramStatistics, ngram_statistics
from rareevent.lm.potentials import (
    ObservedPrefixPotential,
    OraclePotential,
    Potential,
    TerminalPotential,
    TextPotential,
    WithPotential,
)
from rareevent.lm.readability import ARI
from rareevent.lm.summaries import Expectation, Expectations
from rareevent.lm.table import TableModel
from rareevent.lm.tails.results import Example, TailEstimate
from rareevent.lm.token_classes import TokenClasses
from rareevent.lm.watermarks.detection import detection_probability
from rareevent.lm.watermarks.grid import WatermarkGrid, watermark_grid
from rareevent.lm.watermarks.scheme import Watermark
from rareevent.lm.watermarks.score import WatermarkScore

__all__ = [
    "ARI",
    "KL",
    "Batched",
    "Brier",
    "Completions",
    "Count",
    "EachCount",
    "Entropy",
    "EstimatorComparison",
    "Example",
    "Expectation",
    "Expectations",
    "GradientVariance",
    "LearnedPotential",
    "LogProbability",
    "Model",
    "NgramStatistics",
    "Observable",
    "ObservedPrefixPotential",
    "OraclePotential",
    "PathHistogram",
    "PhraseProbability",
    "Potential",
    "PowerRegret",
    "TableModel",
    "TailEstimate",
    "TerminalPotential",
    "TextPotential",
    "TokenClasses",
    "Tracker",
    "Watermark",
    "WatermarkGrid",
    "WatermarkScore",
    "WithPotential",
    "compare_estimators",
    "detection_probability",
    "enumerate_completions",
    "expectation",
    "gradient_variance",
    "histogram",
    "load",
    "ngram_statistics",
    "path_sampling",
    "probability",
    "sample",
    "sequence_loss",
    "watermark_grid",
]
