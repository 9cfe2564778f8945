"""The classic methods by name: adaptive multilevel splitting, and stopped kernels."""
