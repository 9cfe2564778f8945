"""What every run shares: its seed, workers and progress bar, and the files that it leaves.

An estimator opens a ``run``, takes its generators from it and sends its costly tasks through it.
That alone makes it repeatable, parallel and resumable from a ``checkpoint``.
"""
