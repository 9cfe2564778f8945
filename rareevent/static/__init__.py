"""Events of a random vector: the default estimator and the named sampling methods."""
