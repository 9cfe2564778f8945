"""A small multilayer perceptron. At this size NumPy trains it faster than torch starts up."""

from itertools import pairwise

import numpy as np

from rareevent.lm.events.guided.trace import Singles

_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99


class Perceptron:
    """Rectified hidden layers and a linear output that starts at zero, trained by AdamW."""

    def __init__(self, widths: list[int], rng: np.random.Generator) -> None:
        self.weights = [
            rng.standard_normal((inputs, outputs), np.float32) / np.float32(np.sqrt(inputs))
            for inputs, outputs in pairwise(widths)
        ]
        self.weights[-1] *= 0
        self.biases = [np.zeros(width, np.float32) for width in widths[1:]]
        self._means = [0 * array for array in (*self.weights, *self.biases)]
        self._squares = [0 * array for array in self._means]
        self._steps = 0

    def __call__(self, inputs: Singles) -> Singles:
        return self.layers(inputs)[-1]

    def layers(self, inputs: Singles) -> list[Singles]:
        """The inputs, each hidden layer, and the outputs."""
        layers = [inputs]
        for weights, biases in zip(self.weights, self.biases, strict=True):
            sums = layers[-1] @ weights + biases
            layers.append(sums if weights is self.weights[-1] else np.maximum(sums, 0))
        return layers

    def step(self, layers: list[Singles], slopes: Singles, rate: float, decay: float) -> None:
        """Descend once, given the loss's slopes in the outputs that ``layers`` ends with."""
        self._steps += 1
        correction = (1 - _SQUARE_MOMENTUM**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        depth = len(self.weights)
        for index in reversed(range(depth)):
            gradients = {index: layers[index].T @ slopes, depth + index: slopes.sum(axis=0)}
            if index:
                slopes = (slopes @ self.weights[index].T) * (layers[index] > 0)
            self.weights[index] *= 1 - rate * decay
            for place, gradient in gradients.items():
                mean, square = self._means[place], self._squares[place]
                mean += (1 - _MOMENTUM) * (gradient - mean)
                square += (1 - _SQUARE_MOMENTUM) * (gradient**2 - square)
                array = (*self.weights, *self.biases)[place]
                array -= rate * correction * mean / (np.sqrt(square) + 1e-8)
