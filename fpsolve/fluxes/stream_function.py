"""A drift along the level sets of a potential, such as Hamilton's in phase space, so that it keeps the Gibbs state.

For b = A∇φ with a constant antisymmetric A, the flux of the Gibbs density q is the curl of the stream function −β²Aq.
Its differences between the cells' corners are face fluxes with no divergence at all. MP5's own flux of q misses them by
its truncation error. That defect is added to MP5's flux of P, in proportion to P/q, which makes the scheme well
balanced: the sampled q is an exact steady state. Far above q the defect tells nothing, so P/q counts only up to 2.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from fpsolve.fluxes.mp5 import Faces, SpecularWalls, share_of
from fpsolve.fluxes.scharfetter_gummel import Jumps, axis_jumps, scharfetter_gummel_weights, shifted
from fpsolve.fluxes.weak_noise import BlendedAdvection
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.terms.sampled import SampledCoefficients

MOST_RATIO = 2.0
_TINY = 1e-280
_STEEP = 10  # the range of φ/β² over a face's six cells, past which no polynomial follows q


def symplectic_matrix(velocity_axes: Mapping[int, int], ndim: int) -> Array:
    """The A of Hamilton's equations, for a unit mass."""
    matrix = np.zeros((ndim, ndim))
    matrix[list(velocity_axes), list(velocity_axes.values())] = 1
    return matrix - matrix.T


def gibbs_fluxes(
    lattice: Lattice, volumes: Array, energy: Array, scaled: Array, cut: Collection[int]
) -> tuple[list[Array], list[Array]]:
    """For each axis, the flux of exp(−energy) across the lower and upper faces. None crosses the `cut` axes' ends.

    `scaled` is β²A.
    """
    xp, lower, upper = namespace_of(energy), [0 * volumes] * lattice.ndim, [0 * volumes] * lattice.ndim
    for first, second in np.argwhere(np.triu(scaled)).tolist():
        at_faces = _face_energies(energy, first, lattice.periodic[first])
        stream = xp.nan_to_num(xp.exp(-_face_energies(at_faces, second, lattice.periodic[second])))
        for axis in {first, second} & set(cut):
            stream = stream * lattice.along(axis, np.pad(np.ones(lattice.shape[axis] - 1), 1))
        widths = [lattice.along(axis, lattice.lines[axis].widths) for axis in (first, second)]
        depth = volumes / widths[0] / widths[1]
        for axis, other in ((first, second), (second, first)):
            flux = -scaled[axis, other] * xp.diff(stream, axis=other).swapaxes(0, axis)
            lower[axis] = lower[axis] + depth * flux[:-1].swapaxes(0, axis)
            upper[axis] = upper[axis] + depth * flux[1:].swapaxes(0, axis)
    return lower, upper


def _face_energies(energy: Array, axis: int, is_periodic: bool) -> Array:
    """−log of the values on all faces whose differences are the derivative of exp(−energy) at the centres.

    It is of fourth order, and exact for a linear energy. NaN is outside the domain.
    """
    xp, energy, margin = namespace_of(energy), energy.swapaxes(0, axis), [(3, 3)] + [(0, 0)] * (energy.ndim - 1)
    padded = xp.pad(energy, margin, "wrap") if is_periodic else xp.pad(energy, margin, constant_values=np.nan)
    steps = xp.diff(padded, axis=0)
    bends = xp.diff(steps, axis=0)
    near = xp.fmin(bends[1:-2], bends[2:-1]) / 2 + xp.fmax(bends[1:-2], bends[2:-1]) / 2
    bend = xp.nan_to_num(xp.where(xp.isnan(near), xp.fmax(bends[:-3], bends[3:]), near)).clip(-1, 1)
    below, above = padded[2:-3], padded[3:-2]
    from_below, from_above = below + xp.nan_to_num(steps[1:-3]) + bend, above - xp.nan_to_num(steps[3:-1]) + bend
    below, above = xp.where(xp.isnan(below), from_above, below), xp.where(xp.isnan(above), from_below, above)
    step = xp.maximum(abs(above - below), 1e-30)
    return (xp.maximum(below, above) - xp.log(step / -xp.expm1(-step)) - bend / 6).swapaxes(0, axis)


def inverse_masses(masses: Array) -> Array:
    """0 where they underflow."""
    xp = namespace_of(masses)
    return (masses > _TINY) / xp.maximum(masses, _TINY)


def haste(lower: Iterable[Array], upper: Iterable[Array], inverse: Array, courant_rates: Array) -> Array:
    """The factor by which the fluxes of q, down a steep slope, empty a cell faster than its speeds would."""
    xp = namespace_of(inverse)
    leaving = sum(xp.maximum(high, 0) - xp.minimum(low, 0) for low, high in zip(lower, upper, strict=True))
    return xp.maximum(leaving * inverse / (2 * courant_rates + 1e-300), 1)


def gibbs_state(domain: Domain) -> tuple[Array, Array]:
    """Its masses, which sum to 1 in each region, and −log of its density."""
    gibbs = domain.equilibrium(domain.inside / np.bincount(domain.regions, domain.inside)[domain.regions])
    return gibbs.masses, np.where(domain.inside, -gibbs.log_density, np.nan)


def well_balanced_jumps(
    sampled: SampledCoefficients, scaled: Array, plain: Jumps, masses: Array, energy: Array
) -> Jumps:
    """For noise that is not weak: the Scharfetter–Gummel flux of P/q, under the velocity that is the flux of q.

    `scaled` is β²A, and the last two are the `gibbs_state`. The `plain` jumps of the equation stay where q underflows.
    """
    lattice, xp, jumps = sampled.lattice, sampled.xp, {}
    fluxes = gibbs_fluxes(lattice, sampled.volumes, energy.reshape(lattice.shape), scaled, ())[1]
    here = masses.reshape(lattice.shape)
    for (offset, (rates, _)), flux in zip(axis_jumps(sampled, range(lattice.ndim), {}).items(), fluxes, strict=True):
        ends = here, shifted(here, offset)
        is_known = (xp.minimum(*ends) > _TINY) & (rates > 0)
        weights = scharfetter_gummel_weights(rates * here, flux)
        forward, backward = (
            xp.where(is_known, weight / xp.maximum(end, _TINY), other)
            for weight, end, other in zip(weights, ends, plain[offset], strict=True)
        )
        jumps[offset] = forward, backward
    return jumps


class WellBalancedAdvection(BlendedAdvection):
    """For the constant `speeds` of the drift A∇φ, where A is the `circulation`.

    The force −M∇φ may be `blended` besides. That has no part in the balance, since θ is 0 in the Gibbs state.
    The ends of a velocity axis are no real walls. The streamlines that they cut are closed along them.
    """

    def __init__(
        self,
        domain: Domain,
        axes: Sequence[int],
        outlets: Sequence[Boundary],
        inlets: Sequence[Boundary],
        specular: Mapping[int, SpecularWalls],
        blended: Sequence[int],
        circulation: Array,
        velocity_axes: Collection[int],
        speeds: Array,
    ) -> None:
        super().__init__(domain, axes, outlets, inlets, specular, blended)
        self._gibbs, self._energy = gibbs_state(domain)
        cut = set(velocity_axes) - {side.axis for side in self._open_sides}
        lattice = domain.lattice
        volumes, energy = (each.reshape(lattice.shape) for each in (lattice.volumes, self._energy))
        fluxes = gibbs_fluxes(lattice, volumes, energy, domain.temperature * circulation, cut)
        self._lower, self._upper = np.reshape(fluxes, (2, lattice.ndim, -1))[:, self._axes]
        self._lower[len(axes) :] = self._upper[len(axes) :] = 0
        self._inverse = inverse_masses(self._gibbs)

        super()._reconstruct(speeds, self._gibbs, 1.0, 0, len(self._gibbs))
        regular, listed = self._moved
        defects = (self._upper - regular[:, max(self._strides) :]) * self._is_regular
        self._defects = np.array([defects * (self._upper >= 0), defects * (self._upper < 0)])[:, : len(axes)].copy()
        exact, self._upwind = self._exact(self._listed)
        self._listed_defects = (exact - listed) * self._is_balanced(self._listed)
        self._haste = haste(self._lower, self._upper, self._inverse, super().courant_rates(speeds))

    def _is_balanced(self, faces: Faces) -> Array:
        return (faces.rows < self._first) & (faces.ahead < len(self._gibbs))

    def _exact(self, faces: Faces) -> tuple[Array, Array]:
        """The flux of q across each face, and the cell that it leaves."""
        rows, (cells, others), is_upper = faces.rows, faces.cells[:, 2:4].T, faces.signs[:, 2] > 0
        flux = np.where(is_upper, self._upper[rows, cells], -self._lower[rows, cells])
        return flux, np.where(flux >= 0, cells, others)

    def courant_rates(self, speeds: Array) -> Array:
        return super().courant_rates(speeds) * self._haste

    def _reconstruct(self, speeds: Array, masses: Array, step: float, begin: int, end: int) -> None:
        super()._reconstruct(speeds, masses, step, begin, end)
        defects = self._defects, self._listed_defects, self._upwind
        _add_defects(self._strides, *defects, self._inverse, masses, step, *self._moved, begin, end)

    def _rates(self, speeds: Array, low_order: Array, layers: Array | None, smooth: bool) -> Array:
        faces = self._all_faces
        if smooth:  # the choice of the upwind cell has no derivative
            return super()._rates(speeds, low_order, layers, smooth)
        low_order = low_order | (faces.rows >= self._first)
        (exact, upwind), cells = self._exact(faces), faces.cells
        is_known = self._is_balanced(faces) & (self._inverse[upwind] > 0)
        low_order = low_order | (np.ptp(self._energy[cells], axis=1) > _STEEP)
        rates = super()._rates(speeds, low_order, layers, smooth)
        # A defect that takes back more than the upwind cell gives would make that cell gain by its own mass.
        excess = np.sign(exact) * (np.vecdot(rates, self._gibbs[cells]) - exact)
        is_unstable = 2 * excess > np.abs(exact) + np.abs(speeds[faces.rows, upwind]) * self._gibbs[upwind]
        rates[(low_order | is_unstable) & is_known] = 0
        defects = exact - np.vecdot(rates, self._gibbs[cells])
        rates[np.arange(len(rates)), np.where(exact >= 0, 2, 3)] += defects * self._inverse[upwind] * is_known
        return rates


@kernel
def _add_defects(
    strides: tuple[int, ...],
    defects: Array,
    listed_defects: Array,
    upwind: Array,
    inverse: Array,
    m: Array,
    step: float,
    fluxes: Array,
    others: Array,
    begin: int,
    end: int,
) -> None:
    size, pad = len(inverse), unsigned(max(strides))
    for row in range(defects.shape[1]):
        s, onward, back, moved = unsigned(strides[row]), defects[0, row], defects[1, row], fluxes[row]
        for i in range(unsigned(begin), unsigned(min(end, size - strides[row]))):
            here, there = min(m[i] * inverse[i], MOST_RATIO), min(m[i + s] * inverse[i + s], MOST_RATIO)
            moved[pad + i] += step * (onward[i] * here + back[i] * there)
    for face in range(*share_of(len(others), size, begin, end)):
        others[face] += step * listed_defects[face] * min(m[upwind[face]] * inverse[upwind[face]], MOST_RATIO)
