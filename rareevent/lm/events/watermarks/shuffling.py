"""The head of ``torch.randperm``, without the cost of its tail."""

from functools import cache

import numpy as np
import torch

from rareevent.arrays import Ints
from rareevent.compiled import cached_njit

_WORDS, _STRIDE = 624, 397  # of the Mersenne Twister


def permutation_head(size: int, count: int, seed: int, device: torch.device) -> Ints:
    """The first ``count`` entries of ``torch.randperm(size)`` under ``seed``."""
    if device.type == "cpu" and _matches_torch(size):
        return _first_swaps(size, count, seed % 2**32)
    return _from_torch(size, count, seed, device)


def _from_torch(size: int, count: int, seed: int, device: torch.device) -> Ints:
    generator = torch.Generator(device).manual_seed(seed)
    return torch.randperm(size, generator=generator, device=device)[:count].cpu().numpy()


@cache
def _matches_torch(size: int) -> bool:
    """torch does not promise its algorithm, and a wrong list would be a silent error."""
    expected = _from_torch(size, size, 2**40 + 7, torch.device("cpu"))
    return np.array_equal(_first_swaps(size, size, 7), expected)


@cached_njit(nogil=True)
def _first_swaps(size: int, count: int, seed: int) -> Ints:
    """A forward Fisher-Yates shuffle, which fixes one entry with each swap."""
    state = np.empty(_WORDS, np.int64)
    state[0] = seed
    for i in range(1, _WORDS):
        state[i] = (1812433253 * (state[i - 1] ^ (state[i - 1] >> 30)) + i) & 0xFFFFFFFF
    order = np.arange(size)
    for place in range(count):
        i = place % _WORDS
        mixed = (state[i] & 0x80000000) | (state[(i + 1) % _WORDS] & 0x7FFFFFFF)
        word = state[i] = state[(i + _STRIDE) % _WORDS] ^ (mixed >> 1) ^ (mixed & 1) * 0x9908B0DF
        word ^= word >> 11
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        word ^= word >> 18
        other = place + np.int64(np.uint32(word) % np.uint32(size - place))
        order[place], order[other] = order[other], order[place]
    return order[:count]
