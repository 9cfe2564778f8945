"""The learned guide: a small chain on cells of the state space, which values each state."""
