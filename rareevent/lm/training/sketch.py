"""A count sketch (Charikar, Chen and Farach-Colton, 2002) of all the parameters' gradients."""

import numpy as np
import torch
from numpy.typing import NDArray

from rareevent.lm.engine.transfers import to_device, to_host

# Gradients are added, with random signs, into this many sums. That keeps inner products to about
# 1.5%, without bias, and exactly for a smaller model. A prime avoids the weights' own strides.
SKETCH_SIZE = 8191
_TILE_ROWS = 512


class Sketch:
    """Works a tile at a time on each gradient's own device, so it needs no copy of the whole.

    All tiles share one table of signs, and each flips its rows at random.
    """

    def __init__(self, parameters: list[torch.Tensor], seed: int) -> None:
        self._parameters, self._seed = parameters, seed
        rows = min(max(weight.numel() for weight in parameters) // SKETCH_SIZE + 2, _TILE_ROWS)
        signs = _signs(np.random.default_rng(seed), (rows, SKETCH_SIZE))
        self._tables = {place: to_device(signs, place) for place in {x.device for x in parameters}}

    def of_gradient(self, value: torch.Tensor) -> NDArray[np.float32]:
        gradients = torch.autograd.grad(
            value, self._parameters, retain_graph=True, materialize_grads=True
        )
        flips, column = np.random.default_rng([self._seed, 1]), 0
        sums = {place: torch.zeros(SKETCH_SIZE, device=place) for place in self._tables}
        for gradient in gradients:
            place = gradient.device
            for part in gradient.reshape(-1).split((_TILE_ROWS - 1) * SKETCH_SIZE):
                margins = column, -(column + len(part)) % SKETCH_SIZE
                tile = torch.nn.functional.pad(part.float(), margins).unflatten(
                    0, (-1, SKETCH_SIZE)
                )
                flipped = to_device(_signs(flips, (len(tile),)), place)
                sums[place] += flipped @ (tile * self._tables[place][: len(tile)])
                column = (column + len(part)) % SKETCH_SIZE
        return np.sum([to_host(part) for part in sums.values()], axis=0)


def _signs(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    return 2 * rng.integers(2, size=shape, dtype=np.int8).astype(np.float32) - 1
