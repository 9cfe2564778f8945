"""Expectations and rare-event probabilities under language models."""

from rareevent.extras import require_extra

require_extra("lm", "torch", "transformers")

from rareevent.lm.enumeration import enumerate_completions
from rareevent.lm.loading import load
from rareevent.lm.model import Model
from rareevent.lm.observables import Batched, Observable, Tracker
from rareevent.lm.readability import ARI
from rareevent.lm.table import TableModel
from rareevent.lm.token_classes import TokenClasses

__all__ = [
    "ARI",
    "Batched",
    "Model",
    "Observable",
    "TableModel",
    "TokenClasses",
    "Tracker",
    "enumerate_completions",
    "load",
]
