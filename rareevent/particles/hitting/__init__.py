"""The probability that a Markov chain reaches a rare target."""
