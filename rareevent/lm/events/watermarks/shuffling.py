"""The head of ``torch.randperm``, without the cost of its tail."""

from functools import cache

import numpy as np
import torch

from rareevent.arrays import Ints
from rareevent.compiled import cached_njit

_WORDS, _STRIDE = 624, 397  # of the Mersenne Twister


def packed_heads(
    size: int, count: int, seeds: list[int], width: int, device: torch.device
) -> torch.Tensor:
    """For each seed, the first ``count`` entries of ``torch.randperm(size)`` as bits in bytes."""
    if device.type == "cpu" and _matches_torch(size):
        packed = np.empty((len(seeds), width), np.uint8)
        for row, seed in zip(packed, seeds, strict=True):
            mask = np.zeros(8 * width, dtype=bool)
            mask[_first_swaps(size, count, seed % 2**32)] = True
            row[:] = np.packbits(mask, bitorder="little")
        return torch.from_numpy(packed)
    heads = torch.stack([_from_torch(size, seed, device)[:count] for seed in seeds])
    bits = heads.new_zeros(len(seeds), 8 * width, dtype=torch.uint8).scatter_(1, heads, 1)
    places = torch.arange(8, dtype=torch.uint8, device=device)
    return (bits.unflatten(1, (width, 8)) << places).sum(2, dtype=torch.uint8)


def _from_torch(size: int, seed: int, device: torch.device) -> torch.Tensor:
    return torch.randperm(size, generator=torch.Generator(device).manual_seed(seed), device=device)


@cache
def _matches_torch(size: int) -> bool:
    """torch does not promise its algorithm, and a wrong list would be a silent error."""
    expected = _from_torch(size, 2**40 + 7, torch.device("cpu")).numpy()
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
