"""Expectations and rare-event probabilities under language models."""

from rareevent.extras import require_extra

require_extra("lm", "torch", "transformers")


__all__ = []
