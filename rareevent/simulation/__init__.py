"""Whole simulators, as functions of their draws.

A simulator gets a generator whose every draw comes from one normal score. ``call_sites`` sorts the
draws into streams, ``layout`` gives each stream some columns of a normal vector, and ``program``
runs the simulator on such a vector. That makes a static ``problem``, which the static default
solves with the help of ``moves``, ``tilts`` and ``permutations`` that know about streams.
"""
