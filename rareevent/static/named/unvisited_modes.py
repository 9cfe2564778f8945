"""A search for parts of the event that a proposal never visits.

No diagnostic of the weights can see a mode that no draw reached. Scouts are images of the hits
under maps of standard normal space that keep volume. Each map carries a known share of the
estimate to its images, so the share that lands inside the event, yet out of the proposal's reach,
is a lower bound on what the estimate missed.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from rareevent.arrays import Bools, Floats
from rareevent.smc.resampling import resample
from rareevent.static.named.conversions import NormalMap

# By how many factors of e the density falls along each slide away from the origin.
_SLIDES = (-4.0, -1.0, 1.0, 2.5, 4.0, 6.0)


def missed_share(
    hits: Floats,
    space: NormalMap,
    out_of_reach: Callable[[Floats], Bools],
    in_event: Callable[[Floats], Bools],
    scouts: int,
    negligible: float,
    rng: np.random.Generator,
) -> tuple[float, Floats]:
    """The mass found out of reach, relative to the estimate, and a point that shows it.

    ``hits`` are equally weighted. ``in_event`` is called once, with ``scouts`` rows.
    """
    points = np.nan_to_num(space.to_normal(hits, rng), posinf=8.0, neginf=-8.0)
    parties = []
    for images in _images(points, rng):
        values = space.from_normal(images)
        log_ratios = 0.5 * ((points**2).sum(axis=1) - (images**2).sum(axis=1))
        shares = np.exp(np.minimum(log_ratios, 10)) * out_of_reach(values) / len(hits)
        if shares.sum() > negligible:
            parties.append((values, shares))
    # With nothing in doubt the scouts stay at the hits, so that the work is what was promised.
    parties = parties[:scouts] or [(hits, np.full(len(hits), 1e-300))]
    sizes = [len(part) for part in np.array_split(np.arange(scouts), len(parties))]
    sent = [
        values[resample(shares, size, rng)]
        for (values, shares), size in zip(parties, sizes, strict=True)
    ]
    found = np.split(in_event(np.vstack(sent)), np.cumsum(sizes[:-1]))
    missed = [shares.sum() * own.mean() for (_, shares), own in zip(parties, found, strict=True)]
    worst = int(np.argmax(missed))
    return float(missed[worst]), sent[worst][found[worst].argmax()]


def _images(points: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    yield -points
    if points.shape[1] > 1:
        yield rng.permuted(points, axis=1)
        yield points * rng.choice([-1.0, 1.0], points.shape)
        turned = rng.standard_normal(points.shape)
        yield turned * (np.linalg.norm(points, axis=1) / np.linalg.norm(turned, axis=1))[:, None]
    centre = points.mean(axis=0)
    distance = float(np.linalg.norm(centre))
    if distance > 0:
        for fall in _SLIDES:
            reach = math.sqrt(max(distance**2 + 2 * fall, 0))
            yield points + (reach / distance - 1) * centre
