"""Every estimator on a pretend GPU: its result, and what it asks of the host at each step."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def found():
    """From a process of its own, since the device cannot be unregistered."""
    command = [sys.executable, "-m", "tests.lm.on_pretend_device"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return {report["name"]: report for report in map(json.loads, done.stdout.splitlines())}


def test_results_syncs_and_bytes(found):
    assert len(found) == 18
    for name, report in found.items():
        # The same draws, unless rounding moves one.
        slack = 1e-4 * abs(report["value"]) + 0.2 * report["error"]
        assert abs(report["value"] - report["on a CPU"]) <= slack, name
        if name != "gradients":  # its steps are backward passes
            assert 0 < report["syncs"][1] <= 8, name
            assert 0 < report["bytes"][0] <= 1000 * report["rows"], name
            assert report["vocabulary-wide"][0] == 0, name
    assert found["entropy"]["syncs"] == [2, 2] and found["KL"]["syncs"] == [5, 5]
