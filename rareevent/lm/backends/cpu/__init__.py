"""Hand-tuned kernels that stand in for torch on a CPU."""
