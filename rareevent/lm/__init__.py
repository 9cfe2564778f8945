"""Expectations and rare-event probabilities under language models."""

from rareevent.extras import require_extra

require_extra("lm", "torch", "transformers")

from rareevent.lm.backends.table import TableModel
from rareevent.lm.backends.transformers.loading import load
from rareevent.lm.engine.completions import Completions
from rareevent.lm.engine.generation import sample
from rareevent.lm.engine.model import Model
from rareevent.lm.engine.token_classes import TokenClasses
from rareevent.lm.events.estimator import probability
from rareevent.lm.events.histograms import histogram
from rareevent.lm.events.path_sampling.estimator import PathHistogram, path_sampling
from rareevent.lm.events.path_sampling.learned import LearnedPotential
from rareevent.lm.events.patterns.ngrams import NgramStatistics, ngram_statistics
from rareevent.lm.events.patterns.observables import Count, EachCount, NearCopy, Pattern
from rareevent.lm.events.patterns.probability import PhraseProbability
from rareevent.lm.events.result import Example, TailEstimate
from rareevent.lm.events.set_results import (
    PromptProbability,
    PromptSetHistogram,
    PromptSetProbability,
)
from rareevent.lm.events.watermarks.detection import detection_probability
from rareevent.lm.events.watermarks.grid import WatermarkGrid, watermark_grid
from rareevent.lm.events.watermarks.scheme import Watermark
from rareevent.lm.events.watermarks.score import WatermarkScore
from rareevent.lm.means.comparison import EstimatorComparison, compare_estimators
from rareevent.lm.means.estimator import expectation
from rareevent.lm.means.result import Expectation, Expectations
from rareevent.lm.observables.base import Batched, Observable, Tracker
from rareevent.lm.observables.enumeration import enumerate_completions
from rareevent.lm.observables.judges import Judge
from rareevent.lm.observables.lengths import Capped, Length
from rareevent.lm.observables.log_probability import LogProbability
from rareevent.lm.observables.losses import KL, Brier, Entropy, PowerRegret
from rareevent.lm.observables.potentials import (
    ObservedPrefixPotential,
    OraclePotential,
    Potential,
    TerminalPotential,
    TextPotential,
    WithPotential,
)
from rareevent.lm.observables.readability import ARI
from rareevent.lm.training.gradient_noise import GradientVariance, gradient_variance
from rareevent.lm.training.gradients import sequence_loss

__all__ = [
    "ARI",
    "KL",
    "Batched",
    "Brier",
    "Capped",
    "Completions",
    "Count",
    "EachCount",
    "Entropy",
    "EstimatorComparison",
    "Example",
    "Expectation",
    "Expectations",
    "GradientVariance",
    "Judge",
    "LearnedPotential",
    "Length",
    "LogProbability",
    "Model",
    "NearCopy",
    "NgramStatistics",
    "Observable",
    "ObservedPrefixPotential",
    "OraclePotential",
    "PathHistogram",
    "Pattern",
    "PhraseProbability",
    "Potential",
    "PowerRegret",
    "PromptProbability",
    "PromptSetHistogram",
    "PromptSetProbability",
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
