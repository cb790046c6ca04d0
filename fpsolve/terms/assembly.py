"""What a term may ask of the cells, and add to the generator."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from abc import ABC, abstractmethod
from typing import NamedTuple

from numpy.typing import ArrayLike

from fpsolve.fields.field import Field
from fpsolve.mesh.space import Boundary, Space
from fpsolve.runtime.arrays import Array


class BoundaryFaces(NamedTuple):
    """The faces on one part of the boundary, each with the cell behind it.

    Between that cell's centre and the face, the outward flux per area is (`ratios` · P_cell − P_face) / `resistances`.
    Where the centres lie on the boundary itself, as on a mesh, the ratios are 1 and the resistances 0.
    A boundary layer that is thinner than the cell holds `layer_shares` · (P_face − P_cell) of the cell's volume.
    """

    cells: Array
    areas: Array
    points: list[Array]  # one array per axis
    ratios: Array
    resistances: Array
    boundary: Boundary
    layer_shares: Array

    def density_ratios(self, reactivity: Array) -> Array:
        """P_face / P_cell, where the outward flux is `reactivity` · P_face."""
        return self.ratios / (1 + reactivity * self.resistances)

    def reaction_speeds(self, reactivity: Array) -> Array:
        """That flux over P_cell. The wall's resistance 1/κ is in series with the half cell's."""
        on_face = self.density_ratios(reactivity)
        # A drift piles the density up against a slow reaction, and the cell's mass includes that layer.
        return reactivity * on_face / (1 + (on_face - 1).clip(0) * self.layer_shares)


class Assembly(ABC):
    """The generator of dm/dt = A m + s while its terms add to it. m holds the mass of each cell.

    It is the same on grids and meshes. A term's `assemble` receives one. It gives each coefficient at the current
    time, but not the time itself: only a coefficient can be searched for pulses that the steps must not miss.

    Attributes
    ----------
    space : Space
        All the cells. ``space.flat_points`` has their centres as (cell, axis), and ``space.volumes`` their volumes.
    cells : ndarray of int
        The numbers of the cells inside the domain.

    Raises
    ------
    InputError
        From its methods, with the term's key, if a value is not finite or a rate is negative.

    Examples
    --------
    See `Term`.

    >>> [name for name in dir(fp.Assembly) if name.startswith("add_")]
    ['add_flux', 'add_jumps', 'add_loss', 'add_source']
    """

    space: Space
    cells: Array

    @property
    def volumes(self) -> Array:
        """Those of the `cells`."""
        return self.space.volumes[self.cells]

    @abstractmethod
    def at_centres(self, field: Field, *, non_negative: bool = False) -> Array:
        """A coefficient's value in each of the `cells`: at its centre, or its mean where it has finer detail.

        With `non_negative`, a negative value is refused, with its place.
        """

    @abstractmethod
    def at_point(self, field: Field, point: ArrayLike) -> float:
        """A coefficient's value at one point."""

    @abstractmethod
    def around(self, point: ArrayLike) -> tuple[Array, Array]:
        """The cells around a point, and their shares of a mass there. The shares keep its mean, to second order."""

    @abstractmethod
    def faces(self, boundary: Boundary) -> BoundaryFaces:
        """The faces on a part of the boundary. If the term has a patch, their areas are those within it."""

    @abstractmethod
    def at_faces(self, field: Field, faces: BoundaryFaces, *, non_negative: bool = False) -> Array:
        """A coefficient's value on each of these faces."""

    @abstractmethod
    def add_flux(self) -> None:
        """Discretise the equation's drift and diffusion. Their own term does this, before any other."""

    @abstractmethod
    def add_jumps(self, origins: ArrayLike, goals: ArrayLike, rates: ArrayLike) -> None:
        """Move mass from each origin cell to its goal cell, at this rate. The arguments broadcast."""

    @abstractmethod
    def add_loss(self, cells: ArrayLike, rates: ArrayLike) -> None:
        """Remove mass from each of these cells at this rate. It counts as absorbed by the term."""

    @abstractmethod
    def add_source(self, cells: ArrayLike, masses: ArrayLike) -> None:
        """Add this much mass to each of these cells per unit time. It counts as absorbed, with a minus sign."""

    @abstractmethod
    def reset(self, rate: Field, point: ArrayLike) -> None:
        """Move mass from every cell to those `around` a point, at this rate."""

    @abstractmethod
    def react(self, boundary: Boundary, reactivity: Field) -> None:
        """Impose the Robin condition J·n = `reactivity` · P."""

    @abstractmethod
    def fix_density(self, boundary: Boundary, density: Field | None = None) -> None:
        """Impose the Dirichlet condition P = `density`, or P = 0. The term must declare `is_dirichlet`."""
