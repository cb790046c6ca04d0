"""The flux on a mesh under a matrix D of diffusion or mobility.

In the metric D⁻¹ the diffusion is isotropic. So the cells' faces are taken from the Voronoi diagram in that metric, and
each has the two-point Scharfetter–Gummel flux. All rates are positive, however strong the anisotropy is.
"""

import numpy as np

from fpsolve.errors import InputError
from fpsolve.fluxes.scharfetter_gummel import scharfetter_gummel_weights
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import SampledCoefficients

_MOST_ANISOTROPY = 1e6  # the ratio of the eigenvalues


class MatrixFlux:
    """On a surface, only the part of the matrix along it counts.

    Attributes
    ----------
    matrices
        (vertex, axis, axis).
    links
        As `Mesh.links`, with each face's conductance: the flow through it per unit difference of the densities.
    stretch
        How much longer than wide a cell can be.
    """

    def __init__(self, sampled: SampledCoefficients) -> None:
        mesh = sampled.space
        assert isinstance(mesh, Mesh)
        self._sampled, self._mesh, inside = sampled, mesh, sampled.domain.inside
        self.matrices = matrices = np.broadcast_to(sampled.matrix, (mesh.size, mesh.ndim, mesh.ndim))
        across = np.ones(mesh.size)
        if mesh.is_surface:  # the normal gets a typical eigenvalue, so that the matrix has an inverse
            normal = _normal_projectors(mesh)
            self.matrices = (np.eye(3) - normal) @ matrices @ (np.eye(3) - normal)
            across = np.trace(self.matrices, axis1=1, axis2=2) / 2
            matrices = self.matrices + across[:, None, None] * normal
        eigenvalues = np.linalg.eigvalsh(matrices)
        if (is_flat := ~(eigenvalues[:, 0] * _MOST_ANISOTROPY > eigenvalues[:, -1]))[inside].any():
            place = mesh.describe_cell(int(np.argmax(is_flat & inside)))
            cause = f"is singular at {place}, but on a mesh the noise must reach every direction; use a grid"
            raise InputError(cause, sampled.tensor_key)
        matrices = np.where(is_flat[:, None, None], matrices[inside].mean(axis=0), matrices)
        self._inverses, self.stretch = (
            np.linalg.inv(matrices),
            float(np.sqrt(np.max((eigenvalues[:, -1] / eigenvalues[:, 0].clip(1e-300))[inside]))),
        )
        # The metric has the volumes of space, and what is left of D is a scalar diffusivity.
        scales = (np.linalg.det(matrices) / np.where(is_flat, 1, across)) ** (1 / mesh.dimension)
        below, above, weights = mesh.links_in(self._inverses * scales[:, None, None])
        self.links = below, above, weights * 2 / (1 / scales[below] + 1 / scales[above])

    def weights(self, below: Array, above: Array, conductances: Array) -> tuple[Array, Array]:
        """Of the densities at the two ends of each of these links, in its flux."""
        sampled, mesh, flux = self._sampled, self._mesh, self._sampled.terms.flux
        velocity = np.column_stack([np.broadcast_to(sampled.drift(axis), mesh.size) for axis in range(mesh.ndim)])
        potential = np.broadcast_to(sampled.potential, mesh.size)
        work = potential[below] - potential[above]
        if flux.is_ito:
            step = 1e-3 * mesh.cell_size
            slopes = sum(
                weight * np.array(np.broadcast_arrays(*flux.potential.gradient(mesh.centres, time, step=step)))
                for time, weight in sampled.average
            )
            velocity = velocity - np.nan_to_num(np.transpose(slopes), posinf=0, neginf=0)
            for row, column in np.ndindex(mesh.ndim, mesh.ndim):
                velocity[:, row] -= mesh.gradient(self.matrices[:, row, column])[:, column]
            work = 0 * work
        forces = np.einsum("vab,vb->va", self._inverses, velocity)
        work += np.vecdot(forces[below] + forces[above], mesh.points[above] - mesh.points[below]) / 2
        return scharfetter_gummel_weights(sampled.noise_scale * conductances, work * conductances)


def _normal_projectors(mesh: Mesh) -> Array:
    """(vertex, 3, 3). They do not depend on which way each triangle faces."""
    first, second, third = np.moveaxis(mesh.points[mesh.simplices], 1, 0)
    normals = np.cross(second - first, third - first)
    sums = [[mesh.to_vertices(a * b) for a in normals.T] for b in normals.T]
    normal = np.linalg.eigh(np.transpose(sums))[1][..., -1]
    return normal[:, :, None] * normal[:, None, :]
