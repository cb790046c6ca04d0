"""A wall reverses the velocity by moving mass to a cell's mirror image, so the mass must reach none that lacks one.

Nor may it reach a slanted wall. Each face of its staircase reverses one velocity, which turns back motion along the
wall too, however fine the cells. Only the Gibbs state, which has no such motion, is reflected rightly.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from fpsolve.config.case import Case
from fpsolve.errors import InputError
from fpsolve.generators.domain import Domain
from fpsolve.problems.job import Job
from fpsolve.problems.phase_space.pilot import PilotRun
from fpsolve.results.remarks import NOTABLE
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import beside_slanted_walls

_AT_REST = 1e-6  # of the peak, within which the steps keep the Gibbs state


def require_mirrors(case: Case, job: Job, cut_sides: Collection[str]) -> None:
    """In the steady state, and at any time of the run. The `cut_sides` of infinite ranges are no walls."""
    for position in case.terms.flux.velocity_axes:
        _refuse(case, job.domain, position, _reached_cell(case, job, position, cut_sides))
    _refuse_slanted(job.domain, _reached_slant(case, job))


def require_mirrors_for(case: Case, domain: Domain, frames: Callable[[], Iterable[Array]]) -> None:
    """The same for masses that do not follow the equation by itself, as a bridge's."""
    for position in case.terms.flux.velocity_axes:
        _refuse(case, domain, position, _first_reached(_unmirrored(case, domain, position, ()), domain, frames()))
    slanted = beside_slanted_walls(case, domain, case.terms.flux.velocity_axes)
    _refuse_slanted(domain, _first_reached(slanted, domain, frames()))


def _refuse(case: Case, domain: Domain, position: int, cell: int | None) -> None:
    if cell is None:
        return
    line, name = domain.lattice.lines[case.terms.flux.velocity_axes[position]], case.space.names[position]
    reached = f"the mass reaches a wall across {name}, at {domain.space.describe_cell(cell)}"
    if line.is_symmetric:
        raise InputError(f"must be symmetric in {line.name}, since {reached}, which reverses it", "grid.inside")
    key = f"grid.{line.name}.{'edges' if not line.is_even else 'range'}" if case.grid.axes else "grid"
    cause = f"must be symmetric about 0, since {reached}, which reverses {line.name}"
    raise InputError(f'{cause}; or move that wall away, or make it "sticky"', key)


def _refuse_slanted(domain: Domain, cell: int | None) -> None:
    if cell is not None:
        cause = f"paths reach a wall that follows no axis, at {domain.space.describe_cell(cell)}"
        advice = "write it as a steep, smooth potential, which reflects rightly in any direction"
        raise InputError(f"{cause}, and in phase space the cells cannot reflect them there; {advice}", "equation")


def _first_reached(cells: Array, domain: Domain, frames: Iterable[Array]) -> int | None:
    for density in (masses / domain.space.volumes for masses in frames) if len(cells) else ():
        if density[cells].max() > NOTABLE * density.max():
            return int(cells[density[cells].argmax()])
    return None


def _reached_cell(case: Case, job: Job, position: int, cut_sides: Collection[str]) -> int | None:
    def first(domain: Domain, frames: Iterable[Array]) -> int | None:
        return _first_reached(_unmirrored(case, domain, position, cut_sides), domain, frames)

    def of_pilot(run: PilotRun) -> int | None:
        drains = case.terms.sinks and (case.analysis.asks_for_rates or not case.time) and not steady
        mode = run.slowest_mode if drains else None
        return first(run.level.domain, chain([] if mode is None else [mode], run.frames()))

    domain = job.domain
    if not len(_unmirrored(case, domain, position, cut_sides)):
        return None
    steady = _steady_masses(job)
    if (cell := first(domain, steady)) is not None:
        return cell
    # Coarse cells spread the mass, so the case's own have the last word.
    return None if of_pilot(PilotRun.coarse(case, domain.lattice)) is None else of_pilot(PilotRun(case, domain.lattice))


def _reached_slant(case: Case, job: Job) -> int | None:
    """By mass that is out of equilibrium. Rates and passages also count paths that hardly any mass takes."""

    domain = job.domain
    if not len(cells := beside_slanted_walls(case, domain, case.terms.flux.velocity_axes)):
        return None
    if case.analysis.asks_for_rates or "passage_time" in job.datasets:
        return int(cells[0])
    steady = [] if case.terms.has_gibbs_limit else _steady_masses(job)
    if (cell := _first_reached(cells, domain, steady)) is not None:
        return cell
    run = PilotRun(case, domain.lattice)  # on its own cells, since coarser ones may miss a small obstacle
    gibbs = run.level.gibbs
    return _first_reached(cells, domain, _departures(run.frames(), gibbs.masses) if gibbs else run.frames())


def _departures(frames: Iterable[Array], gibbs: Array) -> Iterator[Array]:
    """The masses that differ from the Gibbs state's, in the frames that do."""
    for masses in frames:
        if (departure := np.minimum(masses, np.abs(masses - gibbs))).max() > _AT_REST * masses.max():
            yield departure


def _steady_masses(job: Job) -> list[Array]:
    return [job.datasets["equilibrium"].ravel() * job.domain.volumes] if "equilibrium" in job.datasets else []


def _unmirrored(case: Case, domain: Domain, position: int, cut_sides: Collection[str]) -> Array:
    """The cells beside a reflecting wall across this axis that have no mirror image in the velocity."""
    lattice, velocity = domain.lattice, case.terms.flux.velocity_axes[position]
    inside = domain.inside.reshape(lattice.shape)
    can_mirror = lattice.lines[velocity].is_symmetric
    if can_mirror and not domain.has_walls:
        return np.zeros(0, int)
    is_closed = {-1: np.roll(domain.transmissibility[position] == 0, 1, position)}
    is_closed[1] = domain.transmissibility[position] == 0
    for side in (side for side in lattice.sides if side.axis == position):
        if side.name in cut_sides or case.kinds_at(side) - {"reflecting"}:
            is_closed[side.side].swapaxes(0, position)[side.layer] = False
    return np.flatnonzero((is_closed[-1] | is_closed[1]) & inside & ~(np.flip(inside, velocity) & can_mirror))
