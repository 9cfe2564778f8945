"""Check every claim, print the table, and plot it. The exit status is 1 if a claim fails."""

import argparse
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from validation.notes import importance, splitting, stopping
from validation.notes.claim import Claim


def draw(axes: Axes, claim: Claim) -> None:
    for label, values in claim.exact.items():
        axes.plot(claim.x, values, label=label)
    for (label, values), marker in zip(claim.measured.items(), "ox+", strict=False):
        bars = None if claim.error is None else 2 * np.asarray(claim.error)
        axes.errorbar(claim.x, values, bars, fmt=marker, label=label, fillstyle="none")
    axes.set(xlabel=claim.x_label, ylabel=claim.y_label)
    axes.set(xscale="log" if claim.log_x else "linear", yscale="log" if claim.log_y else "linear")
    axes.tick_params(which="minor", labelbottom=False)
    colour = "black" if claim.holds else "red"
    axes.set_title(textwrap.fill(claim.statement, 48), fontsize=9, color=colour)
    axes.legend(fontsize=8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", type=float, default=1.0, help="scales every sample size")
    parser.add_argument("--plot", type=Path, default=Path("build/notes.png"))
    options = parser.parse_args()
    checks = [*importance.CLAIMS, *splitting.CLAIMS, *stopping.CLAIMS]
    figure = Figure(figsize=(16, 13), layout="constrained")
    failures = 0
    print("| Claim | Measured | Holds |\n|---|---|---|")
    for axes, check in zip(figure.subplots(-(-len(checks) // 4), 4).flat, checks, strict=False):
        claim = check(options.effort)
        print(f"| {claim.statement} | {claim.finding} | {'yes' if claim.holds else 'NO'} |")
        failures += not claim.holds
        draw(axes, claim)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=100)
    print(f"\nPlots are in {options.plot}.")
    if failures:
        raise SystemExit(f"{failures} of the {len(checks)} claims failed")


if __name__ == "__main__":
    main()
