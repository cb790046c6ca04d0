"""Two results, frame by frame on common cells."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from fpsolve.diagnostics.divergences.common_equation import links_by_frame, why_no_identity, why_not_the_same
from fpsolve.diagnostics.divergences.error_model import FrameError
from fpsolve.diagnostics.divergences.f_divergences import ROUND_OFF, JumpRates, UnitMasses
from fpsolve.diagnostics.divergences.regridding import Regridding, regridding
from fpsolve.diagnostics.divergences.uniformisation import UniformisedFrames
from fpsolve.errors import InputError
from fpsolve.generators.domain import Domain
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.results.remarks import cut_sides
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_LOG_RATIO, _MOST_BEYOND = 10, 0.01  # the usual |log(P/Q)| beyond a cut, and the most mass there for which that holds


class Operand:
    """One result, on the cells of the `target`. Without frames, its steady state stands at all times."""

    def __init__(self, name: str, result: Result, target: Result) -> None:
        self.name, self.result, self.is_steady = name, result, "time" not in result
        if result.stored_density == "none" and not (self.is_steady and result.has_fields):
            raise InputError(f"{name} stores no density, since {result.why_not_stored}, and they share no marginal")
        if self.is_steady and "equilibrium" not in result:
            raise InputError(f"{name} has neither frames nor a steady state")
        if not (self.is_steady or result.stored_frames):
            raise InputError(f"{name} has no finished frames")
        self._order = [0] if result.on_mesh else [result.axes.index(axis) for axis in target.axes]
        self.domain = _transposed(result.sampled_domain, self._order)
        self.regrid = (Regridding if result is target else regridding)(self.domain, target.sampled_domain)
        self._coarseness = min(self.domain.space.cell_size / target.sampled_domain.space.cell_size, 1) ** 2
        self._is_evolved = "equation" in result.attrs  # from an exact start, unlike a geodesic's first frame
        is_linear = self._is_evolved and result.attrs["equation"] not in ("unsettled", "nonlinear")
        self._spreads = is_linear and result.attrs["noise"] != "none"

    def mass(self, frames: Array) -> Array:
        return np.full(len(frames), self.result.equilibrium_mass) if self.is_steady else self.result.mass[frames]

    def masses(self, frame: int, *, with_tails: bool = False) -> tuple[UnitMasses, FrameError]:
        """Frames `with_tails` must be asked for in order. They are exact if that can be had."""
        result = self.result
        exact = self.is_steady or (result.time[frame] == 0 and self._is_evolved)
        found = self._tails.at(result.time[frame]) if with_tails and not exact and self._tails else None
        exact |= found is not None
        masses = (self._read(frame) if found is None else found.reshape(result.volume.shape)).transpose(self._order)
        moved, of_regridding = self.regrid(masses.ravel(), 0 if exact else ROUND_OFF / masses.size)
        coarseness = self._coarseness if self._is_solved(frame) else 0
        error = FrameError(self._error(frame) + of_regridding + ROUND_OFF, coarseness)
        return UnitMasses(moved, bool(exact), self._reached), error

    def _error(self, frame: int) -> float:
        """In L1, as a share of the mass."""
        result, name = self.result, "equilibrium_error" if self.is_steady else "error"
        if name not in result:
            return math.inf
        return float((result[name] if self.is_steady else result[name][frame]) / self.mass(np.array([frame]))[0])

    def _is_solved(self, frame: int) -> bool:
        return not self.result.attrs["gibbs"] if self.is_steady else bool(self.result.time[frame] > 0)

    def _read(self, frame: int) -> Array:
        stored = self.result.equilibrium if self.is_steady else self.result.read_frame(frame)
        return self._scaled(stored, f"frame {frame}")

    def _scaled(self, density: Array, what: str) -> Array:
        volume = self.result.volume
        masses = density * volume if density.shape == volume.shape else np.zeros(1)
        if not (0 < (total := masses.sum()) < np.inf and masses.min() >= -1e-12 * total):
            raise InputError(f"{self.name} is damaged: {what} is no density")
        masses /= total
        return masses

    @cached_property
    def _tails(self) -> UniformisedFrames | None:
        result, generator = self.result, self.result.reversible_generator
        has_start = result.time[0] == 0 and 0 in result.stored_frames
        if not (generator and (has_start or "ends/initial" in result)):
            return None
        start = self._read(0) if has_start else self._scaled(result["ends/initial"], "its start")
        return UniformisedFrames(generator, start.ravel())

    @cached_property
    def _reached(self) -> Array:
        """The cells to which noise takes some mass at once."""
        domain, cells = self.domain, self.domain.inside & self._spreads
        if self._spreads and domain.has_walls and not self.result.is_open_system:
            cells &= (
                domain.region_totals(
                    self._read(min(self.result.stored_frames, default=0)).transpose(self._order).ravel()
                )
                > 0
            )
        return self.regrid.covered(cells)


class Pair:
    """The `frames` (frame, 2) are those at the common `times`. The coarser cells hold both, or a mesh's if any."""

    def __init__(self, a: Result, b: Result) -> None:
        if sorted(a.axes) != sorted(b.axes):
            raise InputError(f"their axes differ: A has {', '.join(a.axes)}, and B has {', '.join(b.axes)}")
        if a.states or b.states:
            raise InputError(
                "a result with states has several densities; compare them with `divergence`, state by state"
            )
        if a.attrs.get("coordinates") != b.attrs.get("coordinates"):
            raise InputError("their coordinates differ")
        self._target = int(_coarseness(b) > _coarseness(a))
        target = (a, b)[self._target]
        self.sides = Operand("A", a, target), Operand("B", b, target)
        self._source, self.notes = self.sides[1 - self._target], list[str]()
        self.times, self.frames = self._common_frames()
        if not self._source.regrid.keeps_cells:
            self.notes.append(f"{self._source.name} is interpolated to the cells of {self.sides[self._target].name}.")
        masses = np.array([side.mass(frames) for side, frames in zip(self.sides, self.frames.T, strict=True)])
        if not np.allclose(masses, 1, rtol=0, atol=1e-8):
            self.notes.append("Each frame is scaled to mass 1.")
        if not (left := (masses != 0).all(axis=0)).all():
            if not left.any():
                raise InputError("one of them has no mass at any time that they share")
            first = self.times[left.argmin()]
            self.notes.append(f"At t = {first:.6g} one of them has no mass; such times are left out.")
            self.times, self.frames = self.times[left], self.frames[left]
        self._beyond_cuts = self._source.regrid.past_cuts(cut_sides(self._source.result), cut_sides(target))
        if self._beyond_cuts is not None:
            self.notes.append("What lies beyond either cut is left out. If that is much, the errors are infinite.")
        self.reason = self._why_no_identity()

    @property
    def space(self) -> Space:
        """The common cells."""
        return self.sides[self._target].domain.space

    def masses(
        self, row: int, *, with_tails: bool = False
    ) -> tuple[UnitMasses, UnitMasses, tuple[FrameError, FrameError]]:
        (a, b), (i, j) = self.sides, self.frames[row]
        (p, of_p), (q, of_q) = a.masses(i, with_tails=with_tails), b.masses(j, with_tails=with_tails)
        if self._beyond_cuts is None:
            return p, q, (of_p, of_q)
        # A cut is no wall, so what lies beyond one is not known to be 0. It is left out of both.
        lost = float(p.values @ self._beyond_cuts + q.values @ self._beyond_cuts)
        for each in (p, q):
            each.values[self._beyond_cuts] = 0
            each.values[:] /= each.values.sum() or 1
        error_bound = _LOG_RATIO * lost if lost < _MOST_BEYOND else math.inf
        of_p, of_q = (each._replace(error=each.error + error_bound) for each in (of_p, of_q))
        return p, q, (of_p, of_q)

    def links(self, row: int) -> JumpRates | None:
        return self._links(self.frames[row, self._target]) if not self.reason and self._links else None

    @cached_property
    def _links(self) -> Callable[[int], JumpRates] | None:
        return links_by_frame(self.sides[self._target].result)

    def _common_frames(self) -> tuple[Array, Array]:
        for side in self.sides:
            if side.is_steady:
                self.notes.append(f"{side.name} has no frames, so its steady state stands for it.")
            elif (done := side.result.frames_done) < (planned := len(side.result.datasets["time"])):
                self.notes.append(f"{side.name} is not complete: {done} of its {planned} frames are done.")
            elif not side.result.stores_frames:
                self.notes.append(f"{side.name} stores only its last frame.")
        moving = [side.result.time[side.result.stored_frames] for side in self.sides if not side.is_steady]
        firsts = np.array([side.result.stored_frames.start for side in self.sides])
        if len(moving) < 2:
            times = moving[0] if moving else np.array([np.inf])
            rows = np.arange(len(times))[:, None]
            return times, np.where([side.is_steady for side in self.sides], 0, firsts + rows)
        ours, theirs = moving
        nearest = np.searchsorted((theirs[:-1] + theirs[1:]) / 2, ours)
        gaps = np.diff(ours, append=np.inf)
        slack = np.minimum(1e-9 * ours, np.minimum(gaps, np.roll(gaps, 1)) / 4)
        if not len(shared := np.flatnonzero(np.abs(theirs[nearest] - ours) <= slack)):
            spans = (f"{len(times)} from t = {times[0]:.6g} to {times[-1]:.6g}" for times in moving)
            raise InputError("no two frames are at the same time: A has {}, and B has {}".format(*spans))
        if len(shared) < max(len(ours), len(theirs)):
            self.notes.append(f"They share {len(shared)} of their times; A has {len(ours)}, and B has {len(theirs)}.")
        return ours[shared], firsts + np.column_stack([shared, nearest[shared]])

    def _why_no_identity(self) -> str | None:
        for side in self.sides:
            if reason := why_no_identity(side.result):
                return f"{side.name} {reason}"
        if not self._source.regrid.keeps_domain:
            return "their walls are not in the same places"
        a, b = self.sides
        plain = self._source.regrid.keeps_cells and all(s.result.attrs["equation"] == "gradient" for s in self.sides)
        reason = why_not_the_same(a.result, b.result, self.frames, (a.domain, b.domain) if plain else None)
        return reason or (None if self._links else f"{self.sides[self._target].name} does not hold its diffusion")


def _coarseness(result: Result) -> tuple[bool, float]:
    return result.on_mesh, float(f"{result.volume.sum() / np.count_nonzero(result.volume):.6g}")


def _transposed(domain: Domain, order: list[int]) -> Domain:
    if order == sorted(order):
        return domain
    lattice = Lattice(tuple(domain.lattice.lines[axis] for axis in order))
    if not domain.lattice.is_plain:
        if domain.lattice.coordinates:
            raise InputError("their axes have different meanings, since they stand in different orders")
        volumes = domain.space.volumes.reshape(domain.space.shape).transpose(order).ravel()
        lattice = CutLattice(lattice.lines, shares=volumes / lattice.volumes)
    multipliers = lattice.on_faces([domain.transmissibility[axis].transpose(order) for axis in order])
    potential = domain.potential.reshape(domain.space.shape).transpose(order).ravel()
    inside = np.isfinite(potential)
    below, above = lattice.faces
    faces = np.flatnonzero((multipliers < 1) & (lattice.face_names >= 0) & inside[below] & inside[above])
    return replace(domain, space=lattice, potential=potential, barrier_faces=faces, multipliers=multipliers[faces])
