"""MBAR: normalizers and weights from samples of several overlapping states."""
