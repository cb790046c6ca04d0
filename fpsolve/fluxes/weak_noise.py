"""Weak noise under a drift: a blend of the Scharfetter–Gummel flux with MP5 advection and central diffusion.

Scharfetter–Gummel is exact in a steady layer, but it smears a moving density with the numerical diffusion D Pe²/12,
which tends to that of first-order upwinding. So each face takes

    J = J_SG + θ (J_MP5 + G − δ²G/12 − J_SG),    where G is the central flux of the diffusion alone.

The blend passes smoothly from one to the other as the cell Péclet number Pe grows. It is of fifth order in the drift,
and of fourth in a constant noise.

θ is 1 but in layers, where the drift holds the density against the noise. There J_SG changes far less from face to face
than G does, and θ is 0. So the scheme keeps every equilibrium of J_SG, and the exact ratios of a layer at any Pe.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fpsolve.fluxes.anisotropic import free_velocity
from fpsolve.fluxes.mp5 import MP5Advection, SpecularWalls, regular_range, share_of
from fpsolve.fluxes.scharfetter_gummel import two_point_flux
from fpsolve.generators.domain import Domain
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array, inlined, kernel, unsigned
from fpsolve.runtime.namespaces import where
from fpsolve.terms.sampled import SampledCoefficients

_LAYER = 0.35  # the change of J_SG over that of G, up to which θ = 0. From twice this, θ = 1.
_SMOOTH = 0.03  # the share by which a face's rates may differ from those that the centres' coefficients give
_GHOST_RATIO = np.exp(2)  # of the two rates, exp(Pe), up to which J_SG is better than a stencil with ghost cells
UPWIND_SHARE = 0.5  # of the Courant number, for which the step allows already in the rates of J_SG
FACE_RATES = 5


def full_velocity(sampled: SampledCoefficients, axis: int, *, is_advected: bool = False) -> Array:
    """That of the `axis_jumps`. They have no drift along an axis that is advected."""
    flux = sampled.terms.flux
    if is_advected and flux.is_ito:
        return np.zeros(())
    force = -sampled.partial_derivative(flux.potential, axis) * (1 if flux.is_ito else sampled.noise(axis))
    return force if is_advected else force + sampled.drift(axis)


def drift_speeds(sampled: SampledCoefficients, advected: Sequence[int], blended: Sequence[int]) -> list[Array]:
    """In cells per unit time: a row for each of the `advected` axes, and then for each of the `blended`."""
    velocities = [free_velocity(sampled, axis) for axis in advected]
    velocities += [full_velocity(sampled, axis, is_advected=axis in advected) for axis in blended]
    lattice, rows = sampled.lattice, zip([*advected, *blended], velocities, strict=True)
    return [velocity / (sampled.widths(axis) * lattice.scale(axis)) for axis, velocity in rows]


def face_rates(sampled: SampledCoefficients, axis: int, speeds: Array, jumps: Sequence[Array]) -> list[Array]:
    """For each upper face: the two rates of J_SG, which are its `jumps`, the two of G, and the speed's relative change.

    Those of G are 0 where the centres do not tell all, as at a jump or a thin barrier. Such a face keeps J_SG.
    """
    xp, lattice, line, (there, back) = sampled.xp, sampled.lattice, sampled.lattice.lines[axis], jumps
    noise, velocity = sampled.noise(axis), speeds * sampled.widths(axis) * lattice.scale(axis)
    ahead = xp.roll(velocity, -1, axis)

    def rates_under(drift: Array | float) -> list[Array]:
        weights = two_point_flux(sampled, noise, xp.roll(noise, -1, axis), 0.0, drift, lattice.distances(axis))
        return [weight / depth for weight, depth in zip(weights, lattice.depths(axis), strict=True)]

    forward, backward = rates_under((velocity + ahead) / 2)
    is_smooth = abs(there - forward) + abs(back - backward) <= _SMOOTH * (forward + backward)
    is_smooth = is_smooth & (sampled.transmissibility(axis) == 1)
    if not line.periodic:
        is_inner = sampled.by_layer(axis, 1.0 * np.isin(np.arange(line.cells), [0, line.cells - 2])) == 0
        is_smooth &= is_inner | (xp.maximum(forward, backward) > _GHOST_RATIO * xp.minimum(forward, backward))
    central = (xp.maximum(each, 1e-100 * (forward + backward)) * is_smooth for each in rates_under(0.0))
    change = 2 * abs(ahead - velocity) / (abs(ahead) + abs(velocity) + 1e-300) * is_smooth
    change = xp.maximum(xp.roll(change, 1, axis), xp.roll(change, -1, axis)) + 1e-9  # not 0 at an extremum
    return [there, back, *central, change]


class BlendedAdvection(MP5Advection):
    """Along the `blended` axes, it adds to a step of the generator what the blend has more than J_SG.

    The `speeds` have a row for each of the `axes` and of the blended ones, and then the `face_rates` of the latter.
    """

    def __init__(
        self,
        domain: Domain,
        axes: Sequence[int],
        outlets: Sequence[Boundary],
        inlets: Sequence[Boundary],
        specular: Mapping[int, SpecularWalls],
        blended: Sequence[int],
    ) -> None:
        super().__init__(domain, [*axes, *blended], outlets, inlets, specular)
        self._first = len(axes)

    def _face_rates(self, speeds: Array) -> Array:
        return speeds[len(self._axes) :].reshape(len(self._axes) - self._first, FACE_RATES, speeds.shape[1])

    def courant_rates(self, speeds: Array) -> Array:
        sizes = np.abs(speeds[: len(self._axes)])
        return sizes[: self._first].sum(axis=0) + (1 - UPWIND_SHARE) * sizes[self._first :].sum(axis=0)

    def _reconstruct(self, speeds: Array, masses: Array, step: float, begin: int, end: int) -> None:
        super()._reconstruct(speeds, masses, step, begin, end)
        rows, cells, _, ahead = self._listed
        layout = self._strides, self._first, self._is_regular, rows, cells, ahead
        _blend(*layout, self._face_rates(speeds), masses, step, *self._moved, begin, end)

    def _rates(self, speeds: Array, low_order: Array, layers: Array | None, smooth: bool) -> Array:
        rates, (rows, cells, _, ahead) = super()._rates(speeds, low_order, layers, smooth), self._all_faces
        faces, of_faces = np.flatnonzero(rows >= self._first), self._face_rates(speeds)
        before, own, after = (of_faces[rows[faces] - self._first, :, cells[faces, k]].T for k in (1, 2, 3))
        forward, backward, onward, back, _ = own
        is_wide = (before[2] > 0) & (after[2] > 0) & (np.diff(cells[faces, 1:5]) != 0).all(axis=1)
        rates[faces, 1:5] += (
            is_wide[:, None]
            / 12
            * np.column_stack([-before[2], before[3] + 2 * onward, -2 * back - after[2], after[3]])
        )
        rates[faces, 2] += onward - forward
        rates[faces, 3] -= back - backward
        if smooth:  # no masses tell where the layers are, so one is assumed at every side
            low_order = low_order | (cells[:, 1:] == cells[:, :-1]).any(axis=1)
        rates[faces] *= ((onward > 0) & ~low_order[faces])[:, None]
        if layers is not None:
            rates *= _listed_blends(self._first, rows, cells, ahead, of_faces, layers)[0][:, None]
        return rates


@inlined
def blend_share(net: float, central: float) -> float:
    """θ, from a measure of J_SG and the same of G."""
    return min(max((net - _LAYER * central) / (_LAYER * central + 1e-300), 0.0), 1.0)


@inlined
def blend_at(rates: Array, m: Array, g: int, i: int, j: int, k: int, behind: float, on: float) -> tuple[float, float]:
    """θ and G − δ²G/12 − J_SG between the cells i and j. `behind` and `on` are 1 if the faces to g and k are open."""
    net, central = rates[0, i] * m[i] - rates[1, i] * m[j], rates[2, i] * m[i] - rates[3, i] * m[j]
    # Where the speed varies, a constant flow is no layer.
    change = (behind + on) * rates[4, i] * abs(net)
    change += behind * abs(rates[0, g] * m[g] - rates[1, g] * m[i] - net)
    change += on * abs(rates[0, j] * m[j] - rates[1, j] * m[k] - net)
    before, after = rates[2, g] * m[g] - rates[3, g] * m[i] - central, rates[2, j] * m[j] - rates[3, j] * m[k] - central
    scale, bound = behind * abs(before) + on * abs(after), behind * on * abs(central) / 3
    central -= min(max((before + after) / 12, -bound), bound)  # the bound keeps the flux downhill
    is_smooth = min(rates[2, g], min(rates[2, i], rates[2, j] + (1 - on))) > 0
    return where(is_smooth, blend_share(change, scale), 0.0), central - net


@kernel
def _listed_blends(first: int, rows: Array, cells: Array, ahead: Array, rates: Array, m: Array) -> tuple[Array, Array]:
    shares, differences = np.ones(len(rows)), np.zeros(len(rows))
    for face in range(len(rows)):
        if rows[face] >= first:
            g, i, j, k = cells[face, 1], cells[face, 2], cells[face, 3], cells[face, 4]
            share, differences[face] = blend_at(rates[rows[face] - first], m, g, i, j, k, g != i, k != j)
            shares[face] = share if ahead[face] == j else 0.0  # an outlet keeps J_SG
    return shares, differences


@kernel
def _blend(
    strides: tuple[int, ...],
    first: int,
    is_regular: Array,
    rows: Array,
    cells: Array,
    ahead: Array,
    rates: Array,
    m: Array,
    step: float,
    fluxes: Array,
    others: Array,
    begin: int,
    end: int,
) -> None:
    size = is_regular.shape[1]
    pad = unsigned(fluxes.shape[1] - size)
    for row in range(first, len(strides)):
        s, of_row, moved, wanted = unsigned(strides[row]), rates[row - first], fluxes[row], is_regular[row]
        for i in range(*regular_range(strides[row], size, begin, end)):
            share, difference = blend_at(of_row, m, i - s, i, i + s, i + s + s, 1.0, 1.0)
            moved[pad + i] = share * (moved[pad + i] + step * difference) if wanted[i] else 0.0
    low, high = share_of(len(rows), size, begin, end)
    shares, differences = _listed_blends(first, rows[low:high], cells[low:high], ahead[low:high], rates, m)
    for face in range(high - low):
        others[low + face] = shares[face] * (others[low + face] + step * differences[face])
