"""What the four candidate potentials cost for each state, at the shape of the paper's experiment.

Run as ``python -m validation.benchmarks.path_scoring``. The cost depends on the length, the bins,
the token classes and the acceptance rate, and not on the network, so a table model stands in.
"""

import argparse
import time

import numpy as np

from rareevent.lm.backends.table import TableModel
from rareevent.lm.events.path_sampling.candidates import CANDIDATES, Contest
from rareevent.lm.events.path_sampling.chains import PathProblem
from rareevent.lm.events.path_sampling.pooling import Pool
from rareevent.lm.events.path_sampling.samples import sample_paths
from rareevent.lm.observables.readability import ARI
from rareevent.runtime.run import Run, RunOptions

MAX_TOKENS, EDGES = 100, np.linspace(-8, 15, 81)
PAPER_SECONDS = np.array([270, 500]) * 3600 / 6.68e6
PAPER_BYTES = MAX_TOKENS * 50_257 * 4  # one state's distributions in float32


def prose_model() -> TableModel:
    """Independent tokens with as many classes as pythia's vocabulary, at the rates of English."""
    lengths = np.arange(1, 13)
    shares = lengths**3.0 * np.exp(-lengths)
    shares /= shares.sum()
    tokens = [space + "x" * length for space in (" ", "") for length in lengths]
    return TableModel(
        [*tokens, ".", ",", " .", " -"],
        [*(0.78 * shares), *(0.06 * shares), 0.08, 0.06, 0.01, 0.01],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=3e6, help="in tokens")
    budget = int(parser.parse_args().budget)
    question = PathProblem(prose_model().start("", MAX_TOKENS), ARI(), MAX_TOKENS)
    with Run("scoring benchmark", {}, RunOptions(0)) as run:
        samples = sample_paths(
            question,
            EDGES,
            budget,
            run,
            tilts=np.array([-0.3, 0.2]),
            chains=64,
            direct_share=0.06,
            record_masses=True,
        )
    pool = Pool.build(samples)
    began = time.process_time()
    Contest(question, pool, EDGES).run(CANDIDATES, folds=5)
    states = len(pool.completions)
    seconds = (time.process_time() - began) / states
    assert samples.tree is not None
    stored = sum(array.nbytes for array in vars(samples.tree).values() if hasattr(array, "nbytes"))
    stored /= len(samples.completions)
    print(f"{states:,} states, {samples.acceptance[1:].mean():.0%} of moves accepted\n")
    print("| For each state | Ours | The paper | Ratio |\n|---|---|---|---|")
    print(
        f"| Core time | {1e3 * seconds:.2f} ms, with fits and selection "
        f"| {1e3 * PAPER_SECONDS[0]:.0f} to {1e3 * PAPER_SECONDS[1]:.0f} ms, scoring alone "
        f"| {PAPER_SECONDS[0] / seconds:.0f}x to {PAPER_SECONDS[1] / seconds:.0f}x |"
    )
    print(
        f"| Storage | {stored / 1e3:.1f} kB | {PAPER_BYTES / 1e6:.0f} MB if each distribution "
        f"is kept whole | {PAPER_BYTES / stored:,.0f}x |"
    )


if __name__ == "__main__":
    main()
