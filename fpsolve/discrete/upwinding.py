"""The flux of a nonlinear flow, and its slopes.

It is the Scharfetter–Gummel flux in the potential φ + u′(P) + W∗P, times a positive factor. So it runs down the first
variation on every face, and the free energy falls. Where that flux would tend to plain upwinding, as with little or no
noise, the factor puts a slope-limited value in place of the upwind cell's, which keeps the second order.

An argument that is None stands for a term that the equation lacks, and costs nothing.
"""

from typing import Any

from fpsolve.arrays import Array, inlined, kernel, unsigned
from fpsolve.discrete.operator import downhill


@inlined
def _upwind(way: float, behind: float, low: float, high: float, beyond: float) -> tuple[float, float, float]:
    """The densities up and down the stream, and the rise from the first to the face."""
    far, up, down = (behind, low, high) if way > 0 else (beyond, high, low)
    before, ahead = up - far, down - up
    smooth = (before + 2 * ahead) / 6  # of third order, within Koren's limits
    return up, down, max(min(min(before, ahead), smooth), 0.0) + min(max(max(before, ahead), smooth), 0.0)


@inlined
def _fitted(drop: float, temperature: float, ratio: float, up: float, lift: float) -> tuple[float, float, float]:
    """The factors on the densities up and down the stream; and the first one's slope in the drop."""
    x = abs(drop) / temperature
    down = downhill(x, ratio)
    lean = 2 * (down - 1) / x - 1 if x > 0.01 else x / 6  # of the plain flux towards the upwind cell
    factor = 1 + lean * lift / (up + 1e-300)
    slope = (1 - down * ratio) / (1 - ratio) if x > 0.01 else 0.5 + x / 6
    return factor * temperature * down, factor * temperature * down * ratio, slope


@inlined
def _shares(flux: float, low: float, high: float, of_low: float, of_high: float) -> tuple[float, float]:
    """Of the two mobilities in the face's: their mean, but nothing enters a denser cell whose own has fallen to 0."""
    if flux > 0 and high >= low and 3 * of_high < of_low:
        return 0.0, 2.0
    return (2.0, 0.0) if flux < 0 and low >= high and 3 * of_low < of_high else (0.5, 0.5)


@kernel
def fluxes(
    row: tuple[Array, Array, Array, Array],
    potentials: tuple[Array, Array],
    conductance: Array,
    temperature: float,
    boltzmann: Any,
    mobilities: Any,
    drift: Any,
    out: Array,
) -> None:
    """`boltzmann` is exp(−|drop|/β²). `drift` is the volume that crosses each face per unit time."""
    (behind, low, high, beyond), (here, there) = row, potentials
    for face in range(unsigned(len(out))):
        drop = here[face] - there[face]
        up, down, lift = _upwind(drop, behind[face], low[face], high[face], beyond[face])
        flux = drop * (up + lift)
        if boltzmann is not None:
            along, against, _ = _fitted(drop, temperature, boltzmann[face], up, lift)
            flux = along * up - against * down if drop > 0 else against * down - along * up
        if mobilities is not None:
            of_low, of_high = mobilities[0][face], mobilities[1][face]
            first, second = _shares(flux, low[face], high[face], of_low, of_high)
            flux *= max(first * of_low + second * of_high, 0.0)
        flux *= conductance[face]
        if drift is not None:
            up, _, lift = _upwind(drift[face], behind[face], low[face], high[face], beyond[face])
            flux += drift[face] * (up + lift)
        out[face] = flux


@kernel
def slopes(
    row: tuple[Array, Array, Array, Array],
    potentials: tuple[Array, Array],
    conductance: Array,
    temperature: float,
    boltzmann: Any,
    mobilities: Any,
    drift: Any,
    bends: tuple[Array, Array],
    leans: tuple[Array, Array],
    out: Array,
) -> None:
    """Of the flux: in the density below, in that above (negated) and in the drop. Last, the drift's undamped speed.

    `bends` are u″, and `leans` the mobility's slopes. The limiter is left out, as is what would make a rate negative.
    """
    (behind, low, high, beyond), (here, there) = row, potentials
    for face in range(unsigned(len(conductance))):
        drop = here[face] - there[face]
        up, down, lift = _upwind(drop, behind[face], low[face], high[face], beyond[face])
        along, against, weight = abs(drop) * (1 + lift / (up + 1e-300)), 0.0, up + lift
        if boltzmann is not None:
            along, against, share = _fitted(drop, temperature, boltzmann[face], up, lift)
            weight = along / (temperature * downhill(abs(drop) / temperature, boltzmann[face]))
            weight *= share * up + (1 - share) * down
        along, against = (along, against) if drop > 0 else (against, along)
        scale, flux, forward, backward = conductance[face], along * low[face] - against * high[face], 0.0, 0.0
        if mobilities is not None:
            of_low, of_high = mobilities[0][face], mobilities[1][face]
            first, second = _shares(flux, low[face], high[face], of_low, of_high)
            forward = max(scale * flux * first * leans[0][face], 0.0)
            backward = max(-scale * flux * second * leans[1][face], 0.0)
            scale *= max(first * of_low + second * of_high, 0.0)
        forward += scale * max(along + weight * bends[0][face], 0.0)
        backward += scale * max(against + weight * bends[1][face], 0.0)
        speed, damping = scale * abs(drop), min(forward, backward)
        if drift is not None:
            forward, backward = forward + max(drift[face], 0.0), backward + max(-drift[face], 0.0)
            speed += abs(drift[face])
        out[0, face], out[1, face], out[2, face] = forward, backward, scale * weight
        out[3, face] = speed * speed / (speed + 8 * damping + 1e-300) * (up + down > 0)


@kernel
def gains(flux: Array, below: Array, above: Array, strides: tuple[int, ...], out: Array) -> None:
    """What each cell gains from fluxes in the order of an operator's faces."""
    size, pad = len(out), strides[0]
    for i in range(unsigned(size)):
        gain = 0.0
        for axis in range(len(strides)):
            upper = unsigned(pad + axis * size) + i
            gain += flux[upper - unsigned(strides[axis])] - flux[upper]
        out[i] = gain
    for face in range(pad + len(strides) * size, len(below)):
        out[below[face]] -= flux[face]
        out[above[face]] += flux[face]
