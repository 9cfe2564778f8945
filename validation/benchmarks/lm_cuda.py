"""The tests and the throughput benchmark of the CUDA path. Without a GPU it skips both."""

import sys
from pathlib import Path

import pytest
import torch

from validation.benchmarks import lm_throughput


def main() -> int:
    if not torch.cuda.is_available():
        print("Skipped: torch sees no GPU.")
        return 0
    failed = pytest.main([str(Path(__file__).parents[2] / "tests" / "lm"), "-q", "-k", "cuda"])
    lm_throughput.main(["--device", "cuda", "--batch", "256", "--tokens", "100"])
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
