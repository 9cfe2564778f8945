"""Numbers and their error bars. Nothing here simulates.

An estimator hands its final draws over as a ``weighted_sample``. Means, tails, quantiles and
ratios are read from it as an ``estimate``, which the rules in ``trust`` then accept or mark.
"""
