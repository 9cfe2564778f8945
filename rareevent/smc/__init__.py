"""Sequential Monte Carlo: the Feynman-Kac ``loop`` that selects, moves and weighs particles.

Beside it are resampling, splitting with roulette, and error bars from the particles' genealogy.
Nothing here knows of inputs, chains or tokens.
"""
