"""Whole simulators, as functions of their draws.

A simulator gets a generator whose every draw comes from one normal score. ``call_sites`` sorts the
draws into streams, a ``survey`` gives each stream some columns of a ``layout``, and ``program``
runs the simulator on a point of that space. That makes a static ``problem``, which the static
default solves. ``moves`` adds Markov moves that know about streams, and ``tilts``, ``entities``,
``windows`` and ``permutations`` add proposals. ``explanation`` reads the failing runs.
"""
