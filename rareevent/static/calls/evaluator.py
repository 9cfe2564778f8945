"""Calling the user's functions: one batch at a time, with checked outputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rareevent.arguments import check_callable, check_choice
from rareevent.arrays import Bools, Floats
from rareevent.runtime.workers import report_calls

Function = Callable[[Any], Any]
FailurePolicy = Literal["raise", "hit", "miss"]

MOST_RESPONSES = 10_000
_POINTWISE_HINT = "If it is written for one point at a time, pass vectorized=False."
_FAILURE_HINT = "Mend it, or pass on_failure='hit' or 'miss' to count such runs in or out."


class ScoreError(ValueError):
    """The user's function gave no usable value."""


@dataclass(frozen=True)
class Evaluator:
    """Turns an (n, d) array in the user's units into (n, functions) floats.

    A failed run (NaN, a masked value, or an exception from a function of one point) gives NaN
    where that is tolerated, and an error elsewhere.
    """

    functions: Sequence[Function]
    vectorized: bool = True
    on_failure: FailurePolicy = "raise"
    is_wide: bool = False  # the one function returns a row of responses for each point

    def __post_init__(self) -> None:
        check_choice("on_failure", self.on_failure, ("raise", "hit", "miss"))
        for function in self.functions:
            check_callable("score", function)

    def __call__(self, values: Floats, remote: Bools | None = None) -> Floats:
        """``remote`` marks the rows so improbable that a failure there is no error by itself."""
        tolerated = remote
        if tolerated is None or self.on_failure != "raise":
            tolerated = np.full(len(values), self.on_failure != "raise")
        with np.errstate(all="ignore"):
            columns = [
                self._call_batch(function, values)
                if self.vectorized
                else self._call_points(function, values, tolerated)
                for function in self.functions
            ]
        outputs = np.hstack(columns)
        if math.isnan(outputs.max(initial=0)):
            failed = np.isnan(outputs).any(axis=1) & ~tolerated
            if failed.any():
                raise failure_at(values[failed.argmax()])
        report_calls(values, outputs)
        return outputs

    def _call_batch(self, function: Function, values: Floats) -> Floats:
        try:
            # A copy, since functions that work in place are common.
            output = function(values.copy())
        except Exception as error:
            if isinstance(error, TypeError | IndexError) or _is_array_confusion(error):
                message = f"the score failed on an array of shape {values.shape}: {error}"
                raise ScoreError(f"{message}. {_POINTWISE_HINT}") from error
            # The rows at fault are unknown, and finding them would spend calls twice.
            error.add_note("A vectorized score reports a failed run by returning NaN for its row.")
            raise
        floats = as_floats(output)
        if floats.shape[:1] == (len(values),) and floats.ndim <= 2:
            floats = floats.reshape(len(values), -1 if floats.size else 1)
            if 0 < floats.shape[1] <= self._most_columns:
                return floats
        count = len(values)
        wanted = f"({count},) or ({count}, 1)"
        raise ScoreError(
            f"given {count} rows of {values.shape[1]} inputs, the score must return shape "
            f"{f'({count}, 1 to {MOST_RESPONSES:,})' if self.is_wide else wanted}, "
            f"not {floats.shape}. {_POINTWISE_HINT}"
        )

    def _call_points(self, function: Function, values: Floats, tolerated: Bools) -> Floats:
        rows = []
        for point, is_tolerated in zip(values, tolerated, strict=True):
            try:
                output = function(point.copy())
            except (Exception, SystemExit) as error:
                if not self._may_excuse(error, is_tolerated):
                    error.add_note(f"The score was given {point.tolist()}. {_FAILURE_HINT}")
                    raise
                output = np.nan
            floats = as_floats(output)
            if not 0 < floats.size <= self._most_columns:
                wanted = f"1 to {MOST_RESPONSES:,} numbers" if self.is_wide else "one number"
                raise ScoreError(
                    f"with vectorized=False the score must return {wanted}, not {floats.shape}"
                )
            rows.append(floats.reshape(1, -1).copy())
        return stack_outputs(rows) if rows else np.empty((0, 1))

    @property
    def _most_columns(self) -> int:
        return MOST_RESPONSES if self.is_wide else 1

    def _may_excuse(self, error: BaseException, tolerated: np.bool_) -> bool:
        """Without a policy only a domain error is excused: a crash has to stop the run."""
        domain_error = isinstance(error, ValueError | ArithmeticError)
        return self.on_failure != "raise" or (bool(tolerated) and domain_error)


def stack_outputs(parts: Sequence[Floats], columns: int = 1) -> Floats:
    """Rows of outputs, at least ``columns`` wide. Runs that failed may have one column of NaN."""
    columns = max(columns, *(part.shape[1] for part in parts))
    for part in parts:
        if part.shape[1] != columns and not (part.shape[1] == 1 and np.isnan(part).all()):
            counts = f"{part.shape[1]:,} and {columns:,}"
            raise ScoreError(f"there must be as many responses at every point, not {counts}")
    return np.concatenate(
        [x if x.shape[1] == columns else x.repeat(columns, axis=1) for x in parts]
    )


def failure_at(values: Floats, cause: str = "is NaN, or failed,") -> ScoreError:
    """The error for a failed run, with its input."""
    shown = np.array2string(values, separator=", ", threshold=30, max_line_width=10_000)
    return ScoreError(f"the score {cause} at x = {shown}. {_FAILURE_HINT}")


def _is_array_confusion(error: Exception) -> bool:
    """Whether this is how Python objects to an array where code expects numbers."""
    signs = ("truth value", "to unpack", "broadcast", "mismatch", "not aligned", "sequence")
    return isinstance(error, ValueError) and any(sign in str(error) for sign in signs)


def as_floats(output: Any) -> Floats:
    array = np.asarray(output)
    if array.dtype.kind not in "biuf":
        raise ScoreError(f"the score must return real numbers, got {output!r:.80}")
    floats = array.astype(np.float64, copy=False)
    return (
        np.where(np.ma.getmaskarray(output), np.nan, floats) if np.ma.is_masked(output) else floats
    )
