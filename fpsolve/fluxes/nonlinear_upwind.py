"""The flux of a nonlinear flow, and its derivatives.

It is the Scharfetter–Gummel flux in the potential φ + u′(P) + W∗P, times a positive factor. So it runs down the first
variation on every face, and the free energy falls. Where that flux would tend to plain upwinding, as with little or no
noise, the factor puts a MUSCL value with Koren's limiter in place of the upwind cell's. That keeps the second order.

An argument that is None stands for a term that the equation lacks, and costs nothing.
"""

from typing import Any

import numpy as np

from fpsolve.generators.bernoulli import bernoulli
from fpsolve.mesh.upwind_stencil import StencilRows
from fpsolve.runtime.arrays import Array, inlined, kernel, unsigned
from fpsolve.runtime.elementary import exp
from fpsolve.runtime.passes import over_cells

Face = tuple[int, int, int, float, float]  # its slot, the cells below and above, and the densities behind and beyond


@inlined
def _min(a: float, b: float) -> float:
    """One instruction, where `min` takes several."""
    return a if a < b else b


@inlined
def _max(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def _koren(direction: float, behind: float, low: float, high: float, beyond: float) -> tuple[float, float, float]:
    """The densities up and down the stream, and the limited correction from the first to the face."""
    far, up, down = (behind, low, high) if direction > 0 else (beyond, high, low)
    before, ahead = up - far, down - up
    smooth = before * (1 / 6) + ahead * (1 / 3)  # of third order, within Koren's limits
    return up, down, _min(_max(smooth, _min(_max(before, ahead), 0.0)), _max(_min(before, ahead), 0.0))


@inlined
def _scharfetter_gummel(
    drop: float, temperature: float, ratio: float, up: float, correction: float
) -> tuple[float, float, float]:
    """The factors on the densities up and down the stream; and the first one's derivative in the drop."""
    x = abs(drop) / temperature
    down = bernoulli(x, ratio)
    upwinding = 2 * (down - 1) / x - 1 if x > 0.01 else x / 6  # 0 for a central flux, and 1 for an upwind one
    factor = 1 + upwinding * correction / (up + 1e-300)
    derivative = (1 - down * ratio) / (1 - ratio) if x > 0.01 else 0.5 + x / 6
    return factor * temperature * down, factor * temperature * down * ratio, derivative


@inlined
def _mobility_weights(flux: float, low: float, high: float, of_low: float, of_high: float) -> tuple[float, float]:
    """Of the two mobilities in the face's: their mean, but nothing enters a denser cell whose own has fallen to 0."""
    if flux > 0 and high >= low and 3 * of_high < of_low:
        return 0.0, 2.0
    return (2.0, 0.0) if flux < 0 and low >= high and 3 * of_low < of_high else (0.5, 0.5)


@inlined
def _streamed(stream: tuple[int, ...], place: int, density: Array) -> Face:
    slot, below, step = stream[0] + place, stream[1] + place, stream[3]
    return slot, below, below + step, density[below - step], density[below + step + step]


@inlined
def _listed(rows: StencilRows, place: int, density: Array) -> Face:
    behind, beyond = _outer(rows, place, density), _outer(rows, len(rows.listed) + place, density)
    return rows.listed[place, 0], rows.listed[place, 1], rows.listed[place, 2], behind, beyond


@inlined
def _outer(rows: StencilRows, row: int, density: Array) -> float:
    total, entry = 0.0, rows.starts[row]
    while entry < rows.starts[row + 1]:  # too short a loop to gain from being vectorised
        total += rows.weights[entry] * density[rows.cells[entry]]
        entry += unsigned(1)
    return _max(total, 0.0)


@kernel
def boltzmann_factors(rows: StencilRows, potential: Array, inverse_temperature: float, out: Array) -> None:
    """exp(−|drop|/β²) on each face."""
    for stream in rows.streams:
        slot, below, above = stream[0], stream[1], stream[1] + stream[3]
        for i in range(stream[2]):
            out[slot + i] = exp(_max(-abs(potential[below + i] - potential[above + i]) * inverse_temperature, -300.0))
    listed, factors = rows.listed, np.empty(len(rows.listed))  # in a row, so that exp is vectorised
    for i in range(len(listed)):
        factors[i] = _max(-abs(potential[listed[i, 1]] - potential[listed[i, 2]]) * inverse_temperature, -300.0)
    for i in range(len(listed)):
        factors[i] = exp(factors[i])
    for i in range(len(listed)):
        out[listed[i, 0]] = factors[i]


@inlined
def _flux(
    face: Face, density: Array, potential: Array, conductance: Array, noise: Any, mobility: Any, drift: Any
) -> float:
    slot, below, above, behind, beyond = face
    low, high, drop = density[below], density[above], potential[below] - potential[above]
    up, down, correction = _koren(drop, behind, low, high, beyond)
    flux = drop * (up + correction)
    if noise is not None:
        along, against, _ = _scharfetter_gummel(drop, noise[0], noise[1][slot], up, correction)
        flux = along * up - against * down if drop > 0 else against * down - along * up
    if mobility is not None:
        first, second = _mobility_weights(flux, low, high, mobility[below], mobility[above])
        flux *= max(first * mobility[below] + second * mobility[above], 0.0)
    flux *= conductance[slot]
    if drift is not None:
        up, _, correction = _koren(drift[slot], behind, low, high, beyond)
        flux += drift[slot] * (up + correction)
    return flux


@kernel
def fluxes(
    rows: StencilRows,
    density: Array,
    potential: Array,
    conductance: Array,
    noise: Any,
    mobility: Any,
    drift: Any,
    out: Array,
) -> None:
    """`noise` is β² and each face's exp(−|drop|/β²). `drift` is the volume that crosses each face per unit time."""
    for stream in rows.streams:
        own = (stream[0], stream[1], stream[2], stream[3])
        for place in range(own[2]):
            face = _streamed(own, place, density)
            out[face[0]] = _flux(face, density, potential, conductance, noise, mobility, drift)
    for place in range(len(rows.listed)):
        face = _listed(rows, place, density)
        out[face[0]] = _flux(face, density, potential, conductance, noise, mobility, drift)


@inlined
def _flux_derivatives(
    face: Face,
    density: Array,
    potential: Array,
    conductance: Array,
    noise: Any,
    mobility: Any,
    drift: Any,
    curvatures: Array,
    mobility_derivatives: Array,
) -> tuple[float, float, float, float]:
    slot, below, above, behind, beyond = face
    low, high, drop = density[below], density[above], potential[below] - potential[above]
    up, down, correction = _koren(drop, behind, low, high, beyond)
    along, against, weight = abs(drop) * (1 + correction / (up + 1e-300)), 0.0, up + correction
    if noise is not None:
        temperature, boltzmann = noise[0], noise[1][slot]
        along, against, share = _scharfetter_gummel(drop, temperature, boltzmann, up, correction)
        weight = along / (temperature * bernoulli(abs(drop) / temperature, boltzmann))
        weight *= share * up + (1 - share) * down
    along, against = (along, against) if drop > 0 else (against, along)
    scale, flux, forward, backward = conductance[slot], along * low - against * high, 0.0, 0.0
    if mobility is not None:
        first, second = _mobility_weights(flux, low, high, mobility[below], mobility[above])
        forward = max(scale * flux * first * mobility_derivatives[below], 0.0)
        backward = max(-scale * flux * second * mobility_derivatives[above], 0.0)
        scale *= max(first * mobility[below] + second * mobility[above], 0.0)
    forward += scale * max(along + weight * curvatures[below], 0.0)
    backward += scale * max(against + weight * curvatures[above], 0.0)
    speed, damping = scale * abs(drop), min(forward, backward)
    if drift is not None:
        forward, backward = forward + max(drift[slot], 0.0), backward + max(-drift[slot], 0.0)
        speed += abs(drift[slot])
    return forward, backward, scale * weight, speed * speed / (speed + 8 * damping + 1e-300) * (up + down > 0)


@kernel
def flux_derivatives(
    rows: StencilRows,
    density: Array,
    potential: Array,
    conductance: Array,
    noise: Any,
    mobility: Any,
    drift: Any,
    curvatures: Array,
    mobility_derivatives: Array,
    out: Array,
) -> None:
    """In the density below, in that above (negated) and in the potential's drop. Last, the drift's undamped speed.

    `curvatures` are u″, and `mobility_derivatives` are M′. The limiter is left out, as is what would make a rate
    negative.
    """
    for stream in rows.streams:
        own = (stream[0], stream[1], stream[2], stream[3])
        for place in range(own[2]):
            face = _streamed(own, place, density)
            found = _flux_derivatives(
                face, density, potential, conductance, noise, mobility, drift, curvatures, mobility_derivatives
            )
            out[0, face[0]], out[1, face[0]], out[2, face[0]], out[3, face[0]] = found
    for place in range(len(rows.listed)):
        face = _listed(rows, place, density)
        found = _flux_derivatives(
            face, density, potential, conductance, noise, mobility, drift, curvatures, mobility_derivatives
        )
        out[0, face[0]], out[1, face[0]], out[2, face[0]], out[3, face[0]] = found


def net_inflows(flux: Array, below: Array, above: Array, strides: tuple[int, ...], out: Array) -> None:
    """The net flow into each cell, from fluxes in the order of a generator's faces."""
    over_cells(_net_inflows, len(out), flux, strides, out)
    if (first := strides[0] + len(strides) * len(out)) < len(below):
        _add_listed(flux[first:], below[first:], above[first:], out)


@kernel
def _net_inflows(flux: Array, strides: tuple[int, ...], out: Array, begin: int, end: int) -> None:
    size, pad = len(out), strides[0]
    for i in range(unsigned(begin), unsigned(end)):
        gain = 0.0
        for axis in range(len(strides)):
            upper = unsigned(pad + axis * size) + i
            gain += flux[upper - unsigned(strides[axis])] - flux[upper]
        out[i] = gain


@kernel
def _add_listed(flux: Array, below: Array, above: Array, out: Array) -> None:
    for face in range(len(flux)):
        out[below[face]] -= flux[face]
        out[above[face]] += flux[face]
