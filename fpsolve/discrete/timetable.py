"""When the coefficients change: a run cut into pieces, within each of which they are smooth and slow.

A step never spans two pieces, so it cannot miss a pulse or straddle a jump.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.sampling import sample, scattered
from fpsolve.errors import SolverError, located
from fpsolve.formula import Formula
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.space import Space
from fpsolve.model.coefficients import Coefficients, depends_on_time

_SHORTEST = 1e-12  # as a share of the run; a jump is placed this finely
_SAMPLES = 2048  # over the whole run, so that two fall within a thousandth of it
_FEWEST = 17  # in a piece
_PLACES = 128
_DEGREE = 5
_MISFIT = 1e-3  # of a coefficient's range at that place, within the piece
_FAINT = 1e-5  # of its greatest range; a piece's counts as no less
_MOST_LOOKS = 300_000


@dataclass(frozen=True, eq=False)
class Timetable:
    cuts: Array  # the ends of the pieces, from 0 on

    @property
    def samples(self) -> list[float]:
        """A few times that show what the coefficients do."""
        if self.cuts[-1] in (0, np.inf):
            return [0.0]
        places = np.linspace(0, len(self.cuts) - 1, min(3 * len(self.cuts), 24), endpoint=False) + 0.15
        return [0.0, *np.interp(places, np.arange(len(self.cuts)), self.cuts).tolist()]

    def piece_at(self, time: float) -> tuple[float, float]:
        place = min(int(np.searchsorted(self.cuts, time, side="right")), len(self.cuts) - 1)
        return float(self.cuts[place - 1]), float(self.cuts[place])

    def clear_of_ends(self, time: float, first: float, last: float) -> float:
        """Moved just into a piece, since at its very end a coefficient may have jumped."""
        margin = min(3 * _SHORTEST * self.cuts[-1], (last - first) / 2) if last < np.inf else 0.0
        return float(min(max(time, first + margin), last - margin))


STEADY = Timetable(np.array([0, np.inf]))


@lru_cache(maxsize=1)  # every level of a run asks
def survey(terms: Coefficients, space: Space, end: float) -> Timetable:
    signals, cuts, pending = _Signals(terms, space, end), [0.0], [end]
    while pending:
        if pending[-1] - cuts[-1] > _SHORTEST * end and not signals.are_smooth(cuts[-1], pending[-1]):
            pending.append((cuts[-1] + pending[-1]) / 2)
            continue
        cut = pending.pop()
        if len(cuts) > 1 and signals.are_smooth(cuts[-2], cut):
            cuts.pop()
        cuts.append(cut)
    ends = np.array(cuts)
    return Timetable(np.concatenate([[0], ends[1:-1][np.diff(ends)[1:] > 2 * _SHORTEST * end], [end]]))


class _Signals:
    """The coefficients in time, at places spread through the box; and any part of a formula that has only `t` in it."""

    def __init__(self, terms: Coefficients, space: Space, end: float) -> None:
        self._names, self._looks = space.names, 0
        self._values = [(key, value) for key, value in terms.by_key if depends_on_time(value)]
        shares = scattered(_PLACES)
        self._places = [low + (high - low) * shares[:, axis] for axis, (low, high) in enumerate(space.bounds)]
        if isinstance(space, Mesh):  # which may fill little of its box
            self._places = list(space.points[(shares[:, 0] * space.size).astype(int)].T)
        self._times = np.linspace(0, end, _SAMPLES + 1)
        parts = self._at(self._times)
        self._survey = np.hstack(parts)
        self._faint = np.concatenate(
            [np.full(part.shape[1], _FAINT * np.ptp(part, axis=0).max() + 1e-300) for part in parts]
        )

    def are_smooth(self, begin: float, end: float) -> bool:
        self._looks += 1
        if self._looks > _MOST_LOOKS:
            raise SolverError(f"the coefficients change too fast to follow, near t = {begin:.6g}", "equation")
        within = slice(*np.searchsorted(self._times, [begin, end]))
        # Unevenly spaced, so that no oscillation looks slow to them.
        fresh = begin + (end - begin) * (1 - np.cos(np.linspace(0, np.pi, _FEWEST))) / 2
        fresh[-1] = end
        values = np.vstack([self._survey[within], np.hstack(self._at(fresh))])
        scale = np.maximum(np.ptp(values, axis=0), 1e-3 * np.abs(values[0]) + self._faint)
        shares = (np.append(self._times[within], fresh) - begin) / (end - begin)
        basis = np.linalg.qr(np.polynomial.chebyshev.chebvander(2 * shares - 1, _DEGREE))[0]
        values -= basis @ (basis.T @ values)
        return bool((np.abs(values, out=values).max(axis=0) < _MISFIT * scale).all())

    def _at(self, times: Array) -> list[Array]:
        columns = []
        for key, value in self._values:
            with located(f"equation.{key}"):
                if isinstance(value, Formula):
                    columns += [part[:, None] for part in value.parts_in("t", times)]
                    rows = [sample(value, self._names, [x[None] for x in self._places], times[:, None])]
                else:
                    rows = [np.broadcast_to(sample(value, self._names, self._places, t), _PLACES) for t in times]
                columns.append(np.vstack(rows))
        return [np.nan_to_num(part, posinf=1e150, neginf=-1e150) for part in columns]
