"""Particle methods: the Feynman-Kac loop, splitting, stopped kernels and hitting."""
