"""The control u = 2D∇log ψ, which is the drift that a bridge adds to its equation's."""

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.scheme import Scheme
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import instant


def constant_diffusion(case: Case) -> Array | None:
    """Along each axis, if the equation is the heat equation and nothing else."""
    flux, axes = case.terms.flux, range(case.space.ndim)
    if case.states or case.terms.others or flux.is_coupled or flux.annealing or flux.potential.constant is None:
        return None
    entries = (
        [flux.tensor[k, k].constant if (k, k) in flux.tensor else 0 for k in axes] if flux.tensor is not None else [1]
    )
    if any(part.constant != 0 for part in flux.drift) or not all(each and 0 < each < np.inf for each in entries):
        return None
    return flux.noise_scale * np.resize(np.array(entries, float), len(axes))


def control_of(scheme: Scheme, logs: Array, time: float) -> Array:
    """(state · cell, axis), from log ψ. It is 0 where ψ is."""
    controls = []
    for part, own in zip(scheme.parts, logs.reshape(len(scheme.parts), -1), strict=True):
        sampled, gradient = part.sample(instant(time)), _gradient(part, np.where(np.isfinite(own), own, np.nan))
        if part.terms.flux.is_coupled:
            steered = (sampled.matrix @ gradient[..., None])[..., 0]
        else:
            steered = np.stack([sampled.noise(k) * gradient[..., k] for k in range(part.space.ndim)], axis=-1)
        controls.append(2 * sampled.noise_scale * steered.reshape(len(own), -1))
    return np.concatenate(controls)


def _gradient(scheme: Scheme, values: Array) -> Array:
    """No difference reaches across a NaN or a wall."""
    space = scheme.space
    if not isinstance(space, Lattice):
        return np.nan_to_num(space.gradient(values))
    values, is_closed = values.reshape(space.shape), scheme.domain.transmissibility == 0
    slopes = [space.partial_derivative(values, k, is_closed[k]) / space.scale(k) for k in range(space.ndim)]
    return np.stack(slopes, axis=-1)
