"""How often each estimator's 95% interval holds the truth."""
