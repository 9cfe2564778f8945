"""How often a model says a phrase, found by looking ahead and not by waiting for hits."""
