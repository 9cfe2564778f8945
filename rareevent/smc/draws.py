"""Normal and exponential draws in bulk, several times faster than a Generator's own.

A Generator is called through a pointer for each number, and branches on each sign, which makes it
the largest cost of a simple particle model. Here it only seeds an SFC64 stream that is compiled
into the ziggurat of Marsaglia and Tsang (2000), which is exact.
"""

import math
from collections.abc import Callable

import numpy as np
from numba.extending import register_jitable

from rareevent.arrays import Floats
from rareevent.compiled import cached_njit

Stream = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


@register_jitable
def standard_normals(count: int, rng: np.random.Generator) -> Floats:
    """``count`` independent standard normal draws. Works in Python and in compiled functions."""
    return _normals(count, rng.random(3))


def normal_points(count: int, dimension: int, rng: np.random.Generator) -> Floats:
    return standard_normals(count * dimension, rng).reshape(count, dimension)


@register_jitable
def standard_exponentials(count: int, rng: np.random.Generator) -> Floats:
    """``count`` independent exponential draws of mean 1."""
    return _exponentials(count, rng.random(3))


def _layers(
    density: Callable[[float], float], inverse: Callable[[float], float], edge: float, tail: float
) -> Floats:
    """The widths of 256 layers of equal area; the lowest includes the tail beyond ``edge``."""
    area = edge * density(edge) + tail
    widths = [area / density(edge), edge]
    while len(widths) < 256:
        widths.append(inverse(density(widths[-1]) + area / widths[-1]))
    return np.array([*widths, 0.0])


_NORMAL_EDGE, _EXPONENTIAL_EDGE = 3.654152885361009, 7.69711747013105
_NORMAL_WIDTHS = _layers(
    lambda x: math.exp(-x * x / 2),
    lambda height: math.sqrt(-2 * math.log(height)),
    _NORMAL_EDGE,
    math.sqrt(math.pi / 2) * math.erfc(_NORMAL_EDGE / math.sqrt(2)),
)
_EXPONENTIAL_WIDTHS = _layers(
    lambda x: math.exp(-x),
    lambda height: -math.log(height),
    _EXPONENTIAL_EDGE,
    math.exp(-_EXPONENTIAL_EDGE),
)
_NORMAL_HEIGHTS = np.exp(-(_NORMAL_WIDTHS**2) / 2)
_EXPONENTIAL_HEIGHTS = np.exp(-_EXPONENTIAL_WIDTHS)


@cached_njit()
def _next_bits(stream: Stream) -> tuple[np.uint64, Stream]:
    first, second, third, counter = stream
    bits = first + second + counter
    rotated = third << np.uint64(24) | third >> np.uint64(40)
    return bits, (
        second ^ second >> np.uint64(11),
        third + (third << np.uint64(3)),
        rotated + bits,
        counter + np.uint64(1),
    )


@cached_njit()
def _seeded(uniforms: Floats) -> Stream:
    words = uniforms.view(np.uint64)
    stream = (words[0], words[1], words[2], np.uint64(1))
    for _ in range(18):
        _, stream = _next_bits(stream)
    return stream


@cached_njit()
def _uniform(stream: Stream) -> tuple[float, Stream]:
    """A draw from (0, 1]."""
    bits, stream = _next_bits(stream)
    return (np.int64(bits >> np.uint64(11)) + 1) * 2.0**-53, stream


@cached_njit()
def _normal_tail(stream: Stream) -> tuple[float, Stream]:
    while True:
        first, stream = _uniform(stream)
        second, stream = _uniform(stream)
        excess = -math.log(first) * (1 / _NORMAL_EDGE)
        if -2 * math.log(second) > excess * excess:
            return _NORMAL_EDGE + excess, stream


@cached_njit(nogil=True)
def _normals(count: int, seed: Floats) -> Floats:
    draws, stream = np.empty(count), _seeded(seed)
    for index in range(count):
        while True:
            bits, stream = _next_bits(stream)
            layer = np.int64(bits) & 255
            draw = (np.int64(bits) >> 10) * 2.0**-53 * _NORMAL_WIDTHS[layer]
            if abs(draw) < _NORMAL_WIDTHS[layer + 1]:
                break
            if layer == 0:
                size, stream = _normal_tail(stream)
                draw = math.copysign(size, draw)
                break
            share, stream = _uniform(stream)
            low, high = _NORMAL_HEIGHTS[layer], _NORMAL_HEIGHTS[layer + 1]
            if low + share * (high - low) < math.exp(-0.5 * draw * draw):
                break
        draws[index] = draw
    return draws


@cached_njit(nogil=True)
def _exponentials(count: int, seed: Floats) -> Floats:
    draws, stream = np.empty(count), _seeded(seed)
    for index in range(count):
        passed = 0.0
        while True:
            bits, stream = _next_bits(stream)
            layer = np.int64(bits) & 255
            draw = np.int64(bits >> np.uint64(11)) * 2.0**-53 * _EXPONENTIAL_WIDTHS[layer]
            if draw < _EXPONENTIAL_WIDTHS[layer + 1]:
                break
            if layer == 0:  # the tail is the whole law again, shifted
                passed += _EXPONENTIAL_EDGE
                continue
            share, stream = _uniform(stream)
            low, high = _EXPONENTIAL_HEIGHTS[layer], _EXPONENTIAL_HEIGHTS[layer + 1]
            if low + share * (high - low) < math.exp(-draw):
                break
        draws[index] = passed + draw
    return draws
