"""Faces behind which a coefficient does something that neither centre shows: a membrane, a spike, or noise that dies.

They are upscaled: their rates come from the exact steady flux along the segment between the centres, by quadrature.
That is the Scharfetter–Gummel flux without its assumption of constant coefficients, and its weights are never negative.
"""

from collections.abc import Sequence

import numpy as np

from fpsolve.fields.field import ZERO, Field
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid.barriers import affordable_probes
from fpsolve.terms.sampled import SampledCoefficients

_POINTS = 512
_VANISHING = 1e-7  # of the noise at the ends; less than this within 1e-8 of a cell cannot be crossed by noise


def faces_to_upscale(samples: Sequence[SampledCoefficients], axis: int) -> Array:
    """The cells whose upper face along this axis is one, at the time of any of these samples."""
    terms, found = samples[0].terms, np.zeros(samples[0].lattice.shape, bool)
    values = _coefficients(samples[0], axis)
    if any(value.table for value in values.values()):
        return np.zeros(0, int)
    varying = {key: value for key, value in values.items() if value.constant is None}
    if terms.is_thermal:  # the domain has its barriers already
        varying.pop("potential", None)
    if not varying:
        return np.zeros(0, int)
    for sampled in samples:
        noise = sampled.noise(axis)
        if noise.shape[axis] > 2:  # the bottom of a steep valley
            beside = np.array([np.roll(noise, step, axis) for step in (1, -1)])
            dips = (noise <= beside.min(axis=0) * (1 + 1e-9)) & (noise < 0.3 * beside.max(axis=0)) & beside.all(axis=0)
            found |= dips | np.roll(dips, -1, axis)
        for key, value in varying.items():
            found |= _departs_from_ends(sampled, axis, key, value)
    domain = samples[0].domain
    if found.any() and isinstance(domain.space, CutLattice):  # where a segment may leave the domain
        is_cut = domain.space.is_cut.reshape(found.shape)
        found &= ~(is_cut | np.roll(is_cut, -1, axis))
    return np.flatnonzero(found & (domain.transmissibility[axis] > 0) if found.any() else found)


def _coefficients(sampled: SampledCoefficients, axis: int) -> dict[str, Field]:
    flux = sampled.terms.flux
    noise = {} if flux.tensor is None else {flux.tensor_key: sampled.entry(axis, axis)}
    return {"potential": flux.potential, "drift": flux.drift[axis] if flux.drift else ZERO} | noise


def _departs_from_ends(sampled: SampledCoefficients, axis: int, key: str, value: Field) -> Array:
    lattice, line, terms = sampled.lattice, sampled.lattice.lines[axis], sampled.terms
    if not (probes := affordable_probes(lattice, value.may_jump)):
        return np.zeros(lattice.shape, bool)
    points = [x[None] for x in lattice.centres]
    places = line.wrap(line.centres + line.gaps * np.arange(probes + 1)[:, None] / probes)
    points[axis] = places.reshape(probes + 1, *lattice.along(axis, line.centres).shape)
    along = np.nan_to_num(np.broadcast_to(sampled.at(value, points), (probes + 1, *lattice.shape)), posinf=0, neginf=0)
    low, high = np.minimum(along[0], along[-1]), np.maximum(along[0], along[-1])
    if key == "potential":
        return along.max(axis=0) - high > (sampled.noise(axis) if terms.flux.is_ito else sampled.temperature)
    if key == "drift":
        excess = np.maximum(along - high, low - along).max(axis=0) * lattice.distances(axis) / probes
        return excess > 0.1 * sampled.noise(axis) * sampled.noise_scale
    return along.min(axis=0) < low / 2


def upscaled_flux(sampled: SampledCoefficients, axis: int, cells: Array) -> tuple[Array, Array]:
    """The flux through each face is the first times the density below it, less the second times that above."""
    from scipy.special import exprel

    is_ito, gaps = sampled.terms.flux.is_ito, _gaps(sampled, axis, cells)
    potential, drift, noise = _along(sampled, axis, cells, np.linspace(0, 1, 2 * _POINTS + 1)[None])
    step, steps = gaps / _POINTS, np.diff(potential[:, ::2])
    work, middle = drift[:, 1::2] * step, noise[:, 1::2] * sampled.noise_scale
    middle = np.maximum(middle, 1e-6 * (np.abs(work) + (np.abs(steps) if is_ito else 0)) + 1e-200)
    peclet = (steps - work) / middle if is_ito else steps / sampled.temperature - work / middle
    heights = np.cumsum(peclet, axis=1)
    logs = heights - np.minimum(peclet, 0) + np.log(exprel(-np.abs(peclet)) * step / (1 if is_ito else middle))
    resistance, ends = np.logaddexp.reduce(logs, axis=1), noise[:, [0, -1]].T if is_ito else (1, 1)
    passable = ~_is_impassable(sampled, axis, cells)
    return ends[0] * np.exp(-resistance) * passable, ends[1] * np.exp(heights[:, -1] - resistance) * passable


def _gaps(sampled: SampledCoefficients, axis: int, cells: Array) -> Array:
    return np.broadcast_to(sampled.lattice.distances(axis), sampled.lattice.shape).flat[cells][:, None]


def _is_impassable(sampled: SampledCoefficients, axis: int, cells: Array) -> Array:
    """Where the noise dies, and the drift with it. Any leak there would in the end carry mass across."""
    shares, rows = np.tile(np.linspace(0, 1, _POINTS + 1), (len(cells), 1)), np.arange(len(cells))
    gaps = _gaps(sampled, axis, cells)
    for zoom in range(4):
        potential, drift, noise = _along(sampled, axis, cells, shares)
        least = noise.argmin(axis=1)
        if zoom == 0:
            force = -np.gradient(potential, axis=1) * _POINTS / gaps if sampled.terms.flux.is_ito else 0
            speeds = np.abs(drift + force)
            is_still, usual = speeds[rows, least] <= 4 / _POINTS * speeds.max(axis=1), noise.max(axis=1)
        offsets = np.linspace(-1, 1, _POINTS + 1) * (2 / _POINTS) ** (zoom + 1)
        shares = np.clip(shares[rows, least, None] + offsets, 0, 1)
    return is_still & (noise.min(axis=1) <= _VANISHING * usual)


def _along(sampled: SampledCoefficients, axis: int, cells: Array, shares: Array) -> list[Array]:
    """The potential, the drift and the noise as (face, point), at these shares of the way to the next centre."""
    lattice, line = sampled.lattice, sampled.lattice.lines[axis]
    index = np.unravel_index(cells, lattice.shape)
    points = [each.centres[i, None] for each, i in zip(lattice.lines, index, strict=True)]
    points[axis] = line.wrap(points[axis] + line.gaps[index[axis], None] * shares)
    shape = points[axis].shape
    potential, drift, *noise = (
        np.nan_to_num(np.broadcast_to(sampled.at(value, points), shape), posinf=1e100, neginf=-1e100)
        for value in _coefficients(sampled, axis).values()
    )
    return [potential, drift, np.maximum(noise[0], 0) if noise else np.ones(shape)]
