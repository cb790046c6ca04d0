"""Prints the table of docs/accuracy.md. Given words, it prints each problem of the kinds that hold one."""

import sys
from collections.abc import Iterator

import exact_edges
import exact_held_out
import exact_numbers
import exact_open
import exact_phase_space
import exact_problems
import exact_series
import exact_spectra
import exact_weak_noise
import numpy as np
from timing import header, row

ROUND_OFF = 1e-9  # an error below this counts as this
KINDS = exact_problems.KINDS | {
    "moments and entropy": exact_series.moments,
    "exits": exact_series.exits,
    "infinite ranges": exact_series.infinite,
    "rates in checks": exact_series.decay,
    "spectra far from normal": exact_spectra.spectra,
    "longest passages": exact_spectra.longest_passages,
    **exact_numbers.KINDS,
    **exact_open.KINDS,
    **exact_phase_space.KINDS,
    **exact_edges.KINDS,
    **exact_weak_noise.KINDS,
    "held out": exact_held_out.held_out,
}


def ratios(kind: str) -> Iterator[tuple[str, float, float]]:
    """Each problem's name, and its true and estimated error in the frame or mode where their ratio is largest."""
    for name, *errors in KINDS[kind]():
        true, estimate = (np.maximum(np.ravel(each), ROUND_OFF) for each in errors)
        counted = np.flatnonzero(np.maximum(true, estimate) > ROUND_OFF)
        worst = max(counted, key=lambda place: true[place] / estimate[place], default=0)
        yield name, true[worst], estimate[worst]


def summary() -> None:
    def tally(kind: str, found: list[float]) -> None:
        counts = [len(found), sum(ratio <= 2 for ratio in found), sum(ratio < 0.1 for ratio in found)]
        row([kind, *map(str, counts), *(f"{ratio:.2f}" for ratio in (np.median(found), max(found)))])

    header("Kind", "Problems", "Ratio ≤ 2", "Ratio < 0.1", "Median", "Largest")
    every = []
    for kind in KINDS:
        tally(kind.capitalize(), found := [true / estimate for _, true, estimate in ratios(kind)])
        every += found
    tally("All", every)
    if max(every) > 4 or np.mean(np.less_equal(every, 2)) < 0.95:
        sys.exit("The estimates are too small.")


def details(kind: str) -> None:
    header(kind.capitalize(), "True error", "Estimate", "Ratio")
    for name, true, estimate in ratios(kind):
        row([name, f"{true:.1e}", f"{estimate:.1e}", f"{true / estimate:.2f}"])


if __name__ == "__main__":
    for kind in KINDS:
        if any(word in kind for word in sys.argv[1:]):
            details(kind)
    if not sys.argv[1:]:
        summary()
