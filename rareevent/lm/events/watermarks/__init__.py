"""Green-list watermarks: their scores, and the chance that they are detected.

``scheme`` is the bias, over ``green_lists`` that ``shuffling`` draws. ``score`` is the detector.
``detection`` estimates one probability from ``guided_draws`` that follow a ``forecast`` of the
green count, and ``grid`` many from plain samples.
"""
