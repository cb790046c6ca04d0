"""exp(tA) on only that box of a grid which the mass can reach. `rate_capping` bounds what this leaves out."""

import numpy as np

from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator, Loss
from fpsolve.generators.symmetrised import gradient_generator
from fpsolve.integrators.exponential.driver import States, l1_norm
from fpsolve.integrators.exponential.method_choice import MethodChoice
from fpsolve.integrators.exponential.rate_capping import Stationary
from fpsolve.mesh.crop import Crop
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime

_FEWEST_CELLS = 4000
_MOST_SEARCHES = 6  # substeps before which a box is sought
_LEAST_SURVIVAL = 0.01  # of the mass for which a box was found; the survivors may need another


class Cropping:
    """For a generator whose jumps are those of the `domain`'s potential, and which has no source."""

    def __init__(
        self, generator: Generator, domain: Domain, stationary: Stationary, end: float, rows: int | None = None
    ) -> None:
        self._generator, self._domain, self._stationary, self._rows = generator, domain, stationary, rows
        self._method = MethodChoice.of(generator, stationary, rows)
        self._jumps, self._searches, self._least_mass = self._method.series.top_rate * end, 0, 0.0
        self.crop: Crop | None = None

    @staticmethod
    def suits(domain: Domain) -> bool:
        return domain.space.kind == "grid" and domain.space.size >= _FEWEST_CELLS and not len(domain.barrier_faces)

    def advance(self, state: Array, spans: Array, on_span: OnTime) -> States:
        cells = self._domain.space.size
        if self.crop and self._generator.sinks and l1_norm(state, cells) < self._least_mass:
            self.crop, self._searches = None, 0
            self._method = MethodChoice.of(self._generator, self._stationary, self._rows)
        if not self.crop and self._searches < _MOST_SEARCHES:
            self._search(state)
        if not (crop := self.crop):
            return self._method.advance(state, spans, on_span)
        within = np.append(crop.cut(state[:cells]), state[cells:])
        if self._stationary.is_subtracted:  # what lay outside goes to the equilibrium
            within -= within.sum() * crop.cut(self._stationary.masses)
        return ((span, _expanded(crop, reached)) for span, reached in self._method.advance(within, spans, on_span))

    def _search(self, state: Array) -> None:
        whole, self._searches = self._domain, self._searches + 1
        if not (crop := self._stationary.visited_box(whole.lattice, state, self._jumps)):
            return
        generator = gradient_generator(Domain(crop.lattice, crop.cut(whole.potential), whole.temperature))
        if self._generator.sinks:
            rates = (crop.cut(np.bincount(*loss, whole.space.size)) for loss in self._generator.losses)
            generator = generator.with_exchange([Loss(np.flatnonzero(each), each[each != 0]) for each in rates])
        stationary = self._stationary._replace(masses=crop.cut(self._stationary.masses))
        self._method = MethodChoice.of(generator, stationary, self._rows)
        self.crop, self._least_mass = crop, _LEAST_SURVIVAL * l1_norm(state, whole.space.size)


def _expanded(crop: Crop, state: Array) -> Array:
    masses, sinks = crop.expand(state[: crop.lattice.size]), state[crop.lattice.size :]
    return np.append(masses, sinks) if len(sinks) else masses
