"""Feynman-Kac models with known normalizers."""

import math

import numpy as np
from numba import njit

from rareevent.arrays import Floats
from rareevent.smc.draws import standard_normals
from rareevent.smc.model import FeynmanKac

# A stationary Gaussian autoregression, observed in Gaussian noise as sin(0), ..., sin(99).
CORRELATION, NOISE, OBSERVATIONS = 0.9, 0.5, 100
STATIONARY_SCALE = 1 / math.sqrt(1 - CORRELATION**2)
LOG_NOISE_CONSTANT = -math.log(NOISE * math.sqrt(2 * math.pi))
LINEAR_GAUSSIAN_LOG_NORMALIZER = -127.14772573330514

# A Gaussian walk from 0 that stays within [-2, 2] for 200 steps.
STRIP_LOG_PROBABILITY = -36.657025460534435


def stationary(count: int, rng: np.random.Generator) -> Floats:
    return STATIONARY_SCALE * rng.standard_normal(count)


def autoregress(step: int, previous: Floats, rng: np.random.Generator) -> Floats:
    return CORRELATION * previous + rng.standard_normal(len(previous))


def log_likelihood(step: int, previous: Floats, states: Floats) -> Floats:
    return LOG_NOISE_CONSTANT - 0.5 / NOISE**2 * (states - math.sin(step)) ** 2


@njit(cache=True)
def compiled_autoregress(step: int, previous: Floats, rng: np.random.Generator) -> Floats:
    states = standard_normals(len(previous), rng)
    for index in range(len(previous)):
        states[index] += CORRELATION * previous[index]
    return states


LINEAR_GAUSSIAN = FeynmanKac(stationary, autoregress, log_likelihood, OBSERVATIONS)
COMPILED_LINEAR_GAUSSIAN = FeynmanKac(
    stationary, compiled_autoregress, njit(cache=True)(log_likelihood), OBSERVATIONS
)

STRIP = FeynmanKac(
    initial=lambda count, rng: rng.standard_normal(count),
    transition=lambda step, previous, rng: previous + rng.standard_normal(len(previous)),
    log_potential=lambda step, previous, states: np.where(np.abs(states) <= 2, 0.0, -np.inf),
    steps=200,
)


def kalman_log_normalizers() -> Floats:
    """The exact log density of each prefix of the linear-Gaussian observations."""
    mean, variance, increments = 0.0, STATIONARY_SCALE**2, []
    for step in range(OBSERVATIONS):
        surprise, spread = math.sin(step) - mean, variance + NOISE**2
        increments.append(-0.5 * (math.log(2 * math.pi * spread) + surprise**2 / spread))
        mean = CORRELATION * (mean + variance / spread * surprise)
        variance = CORRELATION**2 * variance * NOISE**2 / spread + 1
    return np.cumsum(increments)
