"""The probability of an event in a completion. ``estimator`` picks the route that suits it."""
