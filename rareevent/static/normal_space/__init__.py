"""A problem as the solver sees it, and the ways to move through it: particles and descents."""
