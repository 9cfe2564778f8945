from rareevent.lm.events.patterns.probability import PhraseProbability

__all__ = ["PhraseProbability"]
