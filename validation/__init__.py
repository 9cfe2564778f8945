"""Closed-form checks, coverage studies and benchmarks against peers."""
