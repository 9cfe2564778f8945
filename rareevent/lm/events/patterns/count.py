from rareevent.lm.events.patterns.observables import Count, EachCount

__all__ = ["Count", "EachCount"]
