"""An equation as a list of terms, and what they declare together."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from fpsolve.errors import InputError, located
from fpsolve.fields.field import Field
from fpsolve.runtime.arrays import Array
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.moving_wall import MovingWall
from fpsolve.terms.nonlinear import Nonlinear
from fpsolve.terms.reaction import Reaction
from fpsolve.terms.reinjection import Reinjection
from fpsolve.terms.sde import SDE
from fpsolve.terms.states import StateFluxes
from fpsolve.terms.term import BoundaryTerm, Term


class Terms:
    """The `flux` and the `others`. A property holds of the equation only if every term declares it.

    Attributes
    ----------
    dirichlet
        The boundary terms that fix the density.
    sinks
        The terms that do not conserve mass, beginning with the `dirichlet` ones. The state of a run holds the mass
        of each cell, and then the net mass that each of these has taken.
    is_part
        Whether it is the equation of one of several states.
    sticky
        The names of the sides at which mass waits for its velocity to turn. In phase space any other wall across a
        position reflects specularly: it reverses the velocity.
    """

    def __init__(
        self, flux: DriftDiffusion, *others: Term, sticky: Collection[str] = (), is_part: bool = False
    ) -> None:
        self.is_part = is_part
        self.flux, self.others, self.sticky = flux, others, frozenset(sticky)
        self.boundaries = [term for term in others if isinstance(term, BoundaryTerm)]
        self.dirichlet = [term for term in self.boundaries if term.is_dirichlet]
        rest = [term for term in others if not (term.conserves_mass or any(term is each for each in self.dirichlet))]
        self.sinks: list[Term] = [*self.dirichlet, *rest]
        self.nonlinear = next((term for term in others if isinstance(term, Nonlinear)), None)
        self.reactions = [term for term in others if isinstance(term, Reaction)]
        self.reinjections = [term for term in others if isinstance(term, Reinjection)]
        self.walls = [term for term in others if isinstance(term, MovingWall)]
        self.is_moving = not all(wall.is_autonomous for wall in self.walls)
        self.is_linear = not (self.nonlinear or self.reactions)
        self.is_autonomous = all(term.is_autonomous for term in self)
        self.conserves_mass = not self.sinks
        self.has_sources = not all(term.is_homogeneous for term in self.sinks)

    def __iter__(self) -> Iterator[Term]:
        return iter((self.flux, *self.others))

    def sink_of(self, term: Term) -> int:
        return [each is term for each in self.sinks].index(True)

    @cached_property
    def sink_signs(self) -> Array:
        """1 for each sink that only gains, and 0 for the others."""
        return np.array([term.is_homogeneous and not isinstance(term, Reinjection) for term in self.sinks], int)

    @property
    def is_closed_flow(self) -> bool:
        """Whether it is one nonlinear flow, and nothing else."""
        return self.others == (self.nonlinear,) and not isinstance(self.flux, StateFluxes)

    @property
    def recycles(self) -> bool:
        """Whether mass leaves, and all of it is reinjected."""
        return 0 < len(self.sinks) == 2 * len(self.reinjections)

    @property
    def meeting(self) -> float:
        """The time from which no room is left between the walls."""
        return min((wall.meeting for wall in self.walls if wall.meeting is not None), default=math.inf)

    @cached_property
    def coefficients(self) -> tuple[Field, ...]:
        return tuple(field for term in self for field in term.coefficients)

    @cached_property
    def averaged(self) -> tuple[Field, ...]:
        """The coefficients that enter by their means over the cells."""
        return tuple(field for term in self if term.takes_cell_means for field in term.coefficients)

    def sde(self) -> SDE:
        """Raises InputError, with the key of the first term that paths cannot follow."""
        sde = SDE()
        for term in self.others:
            with located(term.key):
                if not (term.is_homogeneous or term.conserves_mass):
                    raise InputError("may add mass, which particles cannot follow, since their number is fixed")
                term.add_to_sde(sde)
        return sde

    @property
    def source_key(self) -> str:
        """That of a term with a source. A reservoir's is the last choice, since it also takes mass."""
        return next(term.key for term in reversed(self.sinks) if not term.is_homogeneous)

    @property
    def is_random(self) -> bool:
        """Whether noise or jumps spread the mass, so that it may settle."""
        return self.flux.has_noise or any(term.is_linear and not term.is_local for term in self.others)

    @property
    def keeps_gibbs(self) -> bool:
        return self.conserves_mass and all(term.keeps_gibbs for term in self)

    @property
    def has_gibbs_limit(self) -> bool:
        """Whether exp(−φ/β²) is steady: in detailed balance, or under a Hamiltonian drift between specular walls."""
        if not self.flux.is_hamiltonian:
            return self.keeps_gibbs
        is_closed = self.conserves_mass and not self.sticky
        return is_closed and self.flux.has_gibbs_state and all(term.keeps_gibbs for term in self.others)

    @property
    def is_thermal(self) -> bool:
        """Whether exp(−φ/β²) is the weight of the cells, apart from any drift and any exchange of mass."""
        is_linear = self.nonlinear is None or self.nonlinear.keeps_gibbs
        return self.flux.has_gibbs_state and is_linear and not self.is_moving

    @property
    def is_gradient_flow(self) -> bool:
        """Whether there is a free energy that must fall."""
        has_own_energy = all(term is self.nonlinear or term.keeps_gibbs for term in self.others)
        has_one_potential = not (self.flux.drift or self.flux.is_ito or isinstance(self.flux, StateFluxes))
        return has_own_energy and self.is_autonomous and has_one_potential

    @property
    def order(self) -> int:
        """Of the scheme in space, on smooth solutions."""
        return 2 if self.flux.has_noise or self.nonlinear or self.has_sources or self.reinjections else 5
