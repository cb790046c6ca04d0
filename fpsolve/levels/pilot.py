"""Whether a case's noise is weak, from a pilot run on a few cells. All the grids of an estimate then use one flux.

The Scharfetter–Gummel flux is exact at any cell Péclet number Pe while the density is at rest. It smears only mass that
moves, so what counts is the lesser of Pe and the Péclet number of the current, |J| h / (D P). The pilot measures that
where the mass is, by a few implicit Euler steps through the frames and in the steady state.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.curved_walls import can_cut
from fpsolve.discretisation.initial import sample_masses
from fpsolve.discretisation.potential import sample_domain
from fpsolve.discretisation.scheme import PLAIN, Regime, Scheme
from fpsolve.discretisation.schemes import discretise
from fpsolve.errors import FpsolveError
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import in_slabs
from fpsolve.stationary.markov_limit import markov_limit
from fpsolve.stationary.similarity import ScaledGenerator
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.sampled import instant
from fpsolve.terms.terms import Terms

_CELLS = 1300  # of the pilot run, in all
_PECLET = 0.35  # from which the numerical diffusion is over 1% of D
_RARE_PECLET, _TEMPERING = 0.7, 0.1  # the same for a rare event, under the masses to this power
_DOMINANT = 3.5  # the current over the diffusive flux, from which that is the largest error
_CUT_PECLET, _AT_WALL = 4, 0.3  # below the first, a wall matters more if it has this share of the greatest density
_ROUGH = 0.3  # the second differences of a table over the first
_LINES_PECLET = 2  # up to which finer cells cost less than the explicit steps of the method of lines
_SHALLOW = 8  # the fall in φ/β² that no mass can make at such a speed
_MOST_STIFFNESS = 200  # the noise's rates over the drift's, past which explicit steps would take too long
_POLE_STIFFNESS, _AT_POLE = 600, 0.03  # the same for the cells at a pole, if they have this share of the peak density
_MOST_RATE = 1e150  # past which products of rates overflow
_REFINABLE = (30_000, 600, 100, 32, 16, 10)  # cells per axis that an accuracy reaches with ease, by dimension

Shape = tuple[int, ...]
_FOUND: WeakKeyDictionary[Terms, dict[Shape | None, Regime]] = WeakKeyDictionary()


def regime_of(
    case: Case, times: Sequence[float], domain: Domain, start: Callable[[], Array], finest: Shape | None = None
) -> Regime:
    """`times` sample the run. The `domain` and the `start` are those of the level that asks.

    An Itô diffusion on a grid is never asked for its start, which depends on the scheme. `finest` is the shape of the
    finest grid in a trial for `solver.accuracy`.
    """
    cells = None
    if case.solver.accuracy and not case.mesh:
        # Near Pe = 1, explicit steps cost far more than extrapolating the plain flux from finer grids.
        least = np.maximum(case.lattice.shape, _REFINABLE[case.lattice.ndim - 1])
        cells = tuple(np.maximum(least, 6 * np.array(finest or 0)).tolist())
    if cells not in (found := _FOUND.setdefault(case.terms, {})):
        found[cells] = _find(case, times, domain, start, cells)
    return found[cells]


def _find(
    case: Case, times: Sequence[float], domain: Domain, start: Callable[[], Array], cells: Shape | None
) -> Regime:
    flux = case.terms.flux
    if case.terms.nonlinear or (case.mesh and not flux.is_isotropic):  # which have no blend
        return PLAIN
    if flux.velocity_axes or not (
        flux.has_noise and (flux.drift or case.terms.is_moving or (case.time and _has_force(flux)))
    ):
        return PLAIN
    if flux.keeps_gibbs and case.terms.is_thermal and not case.terms.has_sources and _fall(domain, start()) < _SHALLOW:
        return PLAIN
    if case.mesh:  # which cannot be coarsened
        finer = (case.space.size / domain.space.size) ** (1 / case.space.dimension) * (4 if case.solver.accuracy else 1)
        return _Pilot(case, times, domain, start(), np.array([finer])).regime()
    for stretch in (1, 1.1, 1.23):  # a centre may fall on a singularity
        with suppress(FpsolveError):
            return _coarse_pilot(case, times, np.array(cells or case.lattice.shape), stretch).regime()
    return PLAIN


def _coarse_pilot(case: Case, times: Sequence[float], own: Array, stretch: float) -> "_Pilot":
    lattice = case.lattice
    shape = np.ceil(own * min(1, _CELLS / own.prod(dtype=float)) ** (1 / lattice.ndim) * stretch)
    shape = np.maximum(shape, np.minimum(own, 4))
    domain = sample_domain(case, lattice.with_shape(shape), times)
    start = domain.volumes / domain.volumes.sum() * (case.initial_mass > 0)
    if case.initial and case.time:
        with suppress(FpsolveError):  # no centre lies under a narrow start
            start = sample_masses(case.initial, case.start_density, domain)
    return _Pilot(case, times, domain, start, own / shape)


def _has_force(flux: DriftDiffusion) -> bool:
    """One that the high-order flux can take. A full mobility has it in its jumps."""
    if flux.potential.table and _is_rough(flux.potential.table.values):
        return False
    return flux.potential.constant is None and (flux.is_ito or not flux.is_coupled)


def _is_rough(values: Array) -> bool:
    """Whether a table's slope changes by much of itself from point to point, as where noise outweighs it."""
    finite = np.where(np.isfinite(values), values, np.nan)
    slopes, bends = (sum(np.nansum(np.abs(np.diff(finite, k, a))) for a in range(values.ndim)) for k in (1, 2))
    return bool(bends > _ROUGH * slopes)


class _Pilot:
    """The case's own cells are `finer` by a factor along each axis."""

    def __init__(self, case: Case, times: Sequence[float], domain: Domain, start: Array, finer: Array) -> None:
        self._case, self._times, self._domain, self._start, self._finer = case, times, domain, start, finer

    def regime(self) -> Regime:
        terms = self._case.terms
        scheme = discretise(terms, self._domain, self._times)
        if scheme.edges and terms.flux.is_coupled:  # what joint jumps leave on the axes shows no Péclet number
            diagonal = {index: entry for index, entry in (terms.flux.tensor or {}).items() if index[0] == index[1]}
            scheme = discretise(Terms(replace(terms.flux, tensor=diagonal), *terms.others), self._domain, self._times)
        is_cartesian = not (self._case.mesh or self._case.grid.coordinates)
        plain = Regime(circulation=_circulation(scheme) if is_cartesian else None)
        at_wall = _beside_walls(self._domain) if can_cut(self._case) else None
        faces = _Faces(scheme, scheme.generator, self._finer, at_wall)
        if (terms.reinjections or terms.reactions) and self._case.time and faces.greatest_peclet < _LINES_PECLET:
            return plain
        crowding = self._crowding()
        if crowding > 1 and any(each.is_stiff_at_pole(own, crowding) for each, own in self._frames(scheme, at_wall)):
            return plain
        if terms.is_autonomous:
            if faces.greatest_peclet < _PECLET or scheme.generator.exit_rates.max() > _MOST_RATE:
                return plain
            # Passage times and rates in detailed balance gain more from its symmetry.
            is_balanced = not terms.has_sources and ScaledGenerator.symmetrised(
                GTHSolver(scheme.first_order), scheme.free
            )
            if terms.flux.drift and not is_balanced:
                masses = long_time_masses(scheme)
                if faces.smears(masses) or (self._seeks_rare_event(scheme, masses) and faces.lowers_barriers(masses)):
                    return replace(plain, is_weak=True, layers=long_time_masses)
        return replace(
            plain, is_weak=any(faces.smears(each, in_steps=True) for faces, each in self._frames(scheme, at_wall))
        )

    def _crowding(self) -> float:
        """By how much the own cells at a pole are shorter than their number tells, since they are nearer to it."""
        if not self._case.grid.coordinates:
            return 1.0
        lattice = self._domain.lattice
        own = lattice.with_shape(np.rint(lattice.shape * self._finer))
        return float(max(np.min(lattice.scale(axis)) / np.min(own.scale(axis)) for axis in range(lattice.ndim)))

    def _seeks_rare_event(self, scheme: Scheme, masses: Array) -> bool:
        """A passage, an escape, or the exchange between several peaks.

        On a line the plain flux is exact for those, and beside a full matrix it is better than a split drift.
        """
        case, density = self._case, masses / scheme.space.volumes
        if (
            not case.analysis.asks_for_rates
            or case.terms.has_sources
            or case.terms.flux.is_coupled
            or case.space.ndim == 1
        ):
            return False
        below, above = (cells[scheme.generator.open_faces] for cells in scheme.generator.faces)
        is_peak = density > 1e-12 * density.max()
        is_peak[np.where(density[below] < density[above], below, above)] = False
        return bool(case.sets or scheme.sinks or is_peak.sum() > 1)

    def _frames(self, scheme: Scheme, at_wall: Array | None) -> Iterator[tuple["_Faces", Array]]:
        case, terms = self._case, scheme.terms
        if not case.starts_periodic:
            yield from self._frames_from(self._start, scheme, at_wall)
        if case.period and (terms.conserves_mass or terms.recycles or _source(scheme.generator).any()):
            masses = long_time_masses(scheme)
            yield from self._frames_from(masses / masses.sum(), scheme, at_wall)

    def _frames_from(self, masses: Array, scheme: Scheme, at_wall: Array | None) -> Iterator[tuple["_Faces", Array]]:
        if self._case.times is None or not (end := min(self._case.horizon, scheme.terms.meeting)):
            return
        frames = self._case.times[(self._case.times > 0) & (self._case.times <= self._case.horizon)]
        # Powers of 4 before the end, so that the verdict hardly depends on which frames are asked for.
        stops = end / 4 ** np.union1d(np.round(np.log(end / frames) / np.log(4)), [] if self._case.mesh else range(3))
        if not scheme.terms.is_autonomous:
            stops = np.union1d(stops, np.linspace(0, end, 7)[1:])
        now = 0.0
        for stop in np.sort(stops).tolist():
            time, shift = (now + stop) / 2, 3 / (stop - now)
            generator = scheme.generator_when(time)
            chain = scheme.with_advection(generator, np.ones(scheme.space.size, bool), time)
            factors = GTHSolver(chain).factors(shift)
            for _ in range(3):
                masses = factors.solve(masses + _source(chain) / shift, shift)
            yield _Faces(scheme, generator, self._finer, at_wall), masses
            now = stop


def long_time_masses(scheme: Scheme) -> Array:
    """The steady state under the first-order flux. Where mass only drains, it is fed evenly."""
    chain, even = scheme.recycling(scheme.first_order), scheme.free * scheme.space.volumes / scheme.space.volumes.sum()
    is_fed = scheme.terms.has_sources and not scheme.terms.reactions
    source = np.abs(_source(chain)) if is_fed else even * bool(chain.loss_rates().any())
    masses = np.nan_to_num(markov_limit(chain, even, source))
    return masses / masses.max()


def _source(generator: Generator) -> Array:
    return generator.cell_source if generator.supplies_cells else np.zeros(generator.space.size)


def _fall(domain: Domain, masses: Array) -> float:
    """The mean height of φ/β² above its least value."""
    floor, arrays = domain.floor, (domain.potential, domain.inside, masses)
    parts = in_slabs(lambda potential, inside, own: np.where(inside, potential - floor, 0) @ own, *arrays)
    return float(sum(parts) / domain.temperature)


def _beside_walls(domain: Domain) -> Array:
    below, above = domain.space.faces
    crossing = domain.inside[below] != domain.inside[above]
    return np.where(domain.inside[below], below, above)[crossing]


class _Faces:
    """Those of the pilot that noise crosses. `at_wall` are the cells that a curved wall would cut."""

    def __init__(self, scheme: Scheme, generator: Generator, finer: Array, at_wall: Array | None) -> None:
        space, self._at_wall = scheme.space, at_wall
        axes = space.face_axes
        faces = generator.open_faces[generator.open_faces < len(axes)]
        faces = faces[~np.isin(axes[faces], scheme.advected)]
        for axis in {edge.axis for edge in scheme.edges}:  # where the flux of the speed measure is right as it is
            faces = faces[(axes[faces] != axis) | ~scheme.near_edges([axis])[space.faces[0][faces]]]
        self._volumes, self._axes, self._ends = space.volumes, axes[faces], [each[faces] for each in generator.faces]
        rates = generator.forward[faces], generator.backward[faces]
        self._weights = [rate * space.volumes[cells] for rate, cells in zip(rates, self._ends, strict=True)]
        (there, back), self._finer = self._weights, finer[self._axes]
        self._peclet = np.maximum(np.abs(np.log(there + 1e-300) - np.log(back + 1e-300)), 1e-6)
        self._diffusion = np.maximum(there, back) * -np.expm1(-self._peclet) / self._peclet
        self._rates = self._diffusion / self._volumes[self._ends[0]] * self._finer**2  # of the noise, on the own cells
        self.greatest_peclet = float(np.max(self._peclet / self._finer, initial=0))

    def _current_peclet(self, masses: Array) -> tuple[Array, Array, Array]:
        """That of the current, the lesser of that and the cell's own, and the density's relative change."""
        below, above = (np.abs(masses[cells]) / self._volumes[cells] for cells in self._ends)
        scale = below + above + 1e-300
        current = np.abs(self._weights[0] * (below / scale) - self._weights[1] * (above / scale)) * 2 / self._diffusion
        peclet = np.minimum(np.minimum(self._peclet, current), 2 * self._finer)  # so that a far tail cannot decide
        return current, peclet, 2 * (above - below) / scale

    def _shares(self, masses: Array) -> Array:
        """Of the mass, at each face."""
        return np.abs(masses[self._ends[0]] + masses[self._ends[1]]) / 2 / (np.abs(masses).sum() or 1)

    def _drift_rate(self, masses: Array) -> float:
        """At which the drift takes the mass from one of the own cells to the next, on average."""
        return float(self._shares(masses) @ (self._rates * self._peclet / self._finer))

    def is_stiff_at_pole(self, masses: Array, crowding: float) -> bool:
        """Cells shrink towards a pole, and explicit steps must suit the fastest that the mass reaches."""
        densities = np.abs(masses) / self._volumes
        is_reached = densities[self._ends[0]] > _AT_POLE * densities.max()
        at_pole = self._rates > self._rates.max(initial=0) / 2
        fastest = (self._rates * np.where(at_pole, crowding**2, 1))[is_reached].max(initial=0)
        return bool(fastest > _POLE_STIFFNESS * self._drift_rate(masses))

    def lowers_barriers(self, masses: Array) -> bool:
        """Whether there is much numerical diffusion in the near tails, through which rare paths go."""
        weights = np.abs(masses[self._ends[0]] + masses[self._ends[1]]) ** _TEMPERING
        return bool(weights @ (self._current_peclet(masses)[1] / self._finer) ** 2 > _RARE_PECLET**2 * weights.sum())

    def smears(self, masses: Array, *, in_steps: bool = False) -> bool:
        """Whether the numerical diffusion of these masses matters, along any axis."""
        current, peclet, change = self._current_peclet(masses)
        shares = self._shares(masses)

        def mean(values: Array) -> Array:
            return np.bincount(self._axes, shares * values)

        if in_steps and shares @ self._rates > _MOST_STIFFNESS * self._drift_rate(masses):
            return False
        if self._at_wall is not None and self.greatest_peclet < _CUT_PECLET:
            densities = np.abs(masses) / self._volumes
            if densities[self._at_wall].max(initial=0) > _AT_WALL * densities.max():
                return False  # since the high-order flux would make a staircase of it
        is_dominant = mean(np.minimum(current, 100) ** 2) > _DOMINANT**2 * mean(change**2)
        return bool((is_dominant & (mean((peclet / self._finer) ** 2) > _PECLET**2)).any())


def _circulation(scheme: Scheme) -> Array | None:
    """The constant antisymmetric A for which the drift is A∇φ, if there is one."""
    flux, space, sampled = scheme.terms.flux, scheme.space, scheme.sample(instant(0))
    if not (flux.drift and flux.is_autonomous and scheme.terms.is_thermal and flux.potential.constant is None):
        return None

    def columns(parts: list[Array]) -> Array:
        return np.column_stack([np.broadcast_to(part, space.shape).ravel() for part in parts])[scheme.domain.inside]

    drift = columns([sampled.drift(axis) for axis in range(space.ndim)])
    gradient = columns([sampled.partial_derivative(flux.potential, axis) for axis in range(space.ndim)])
    fitted = np.linalg.lstsq(gradient, drift)[0].T
    matrix = (fitted - fitted.T) / 2
    matrix[np.abs(matrix) < 1e-6 * np.abs(matrix).max()] = 0
    return matrix if (np.abs(gradient @ matrix.T - drift) <= 1e-5 * np.abs(drift).max(axis=0)).all() else None
