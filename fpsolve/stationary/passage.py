"""Mean first passage times, committors and the transition rates of transition path theory.

Each solves a backward Kolmogorov equation, such as −Aᵀτ = 1, for the chain that is stopped on reaching a set. A path
also ends when it is lost to a sink. The GTH factorisation keeps the relative accuracy, and no step assumes detailed
balance. Jumps of the diffusion are cut short where the set really begins, which keeps the second order.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from fpsolve.discretisation.nodes import at_centres
from fpsolve.discretisation.potential import sample_set
from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import InputError, SolverError, located
from fpsolve.fields.field import Field
from fpsolve.generators.generator import Generator
from fpsolve.linalg.gth import GTHFactors
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.stationary.steady_state import with_order_reduction

_BISECTIONS = 20
_DIP = 0.02  # of the greatest value
_OVERSHOOT = 1e-9  # of a probability past 0 or 1


def sample_sets(scheme: Scheme, sets: Mapping[str, Field]) -> dict[str, Array]:
    cells = {}
    for name, value in sets.items():
        with located(f"analysis.{name}"):
            cells[name] = sample_set(scheme.on_space(value), scheme.space) & scheme.domain.inside
            if not cells[name].any():
                raise InputError("lies wholly outside the domain")
    if "source" in cells:
        chain = scheme.first_order
        labels = cells["source"] + 2 * cells["target"]
        faces = chain.open_faces
        faces = faces[_flux_faces(scheme, len(chain.forward))[faces] | (faces >= len(scheme.generator.forward))]
        below, above = (ends[faces] for ends in chain.faces)
        if len(meeting := np.append(np.flatnonzero(labels == 3), below[labels[below] * labels[above] == 2])):
            place = scheme.space.describe_cell(int(meeting[0]))
            raise InputError(f"meets the target at {place}; there must be cells between the two", "analysis.source")
    return cells


def _flux_faces(scheme: Scheme, count: int) -> Array:
    """Which of so many faces of a linear form are the diffusion's. The advection's come last."""
    return np.append(own := scheme.flux_faces, np.zeros(count - len(own), bool))


def passages(scheme: Scheme, sets: Mapping[str, Field], steady: tuple[Array, Generator] | None) -> dict[str, Array]:
    """`passage_time`; with a source, `committor`; and with `steady` masses and their chain, `rate`. Walls are NaN.

    `longest_passage_time` is the greatest of the first, and `occupation` the mean time that it spends in each cell.
    """
    cells = sample_sets(scheme, sets)

    @lru_cache(1)
    def stop(chain: Generator, *names: str) -> _StoppedChain:
        chosen = {name: (scheme.on_space(sets[name]), cells[name]) for name in names if name in sets}
        return _StoppedChain(chain, chosen, _flux_faces(scheme, len(chain.forward)))

    # The time may jump at the target's edge. But first order there would sweep in a flow that runs along that edge.
    is_blend = isinstance(scheme.space, Lattice) and scheme.space.ndim > 1 and not (scheme.is_markov or scheme.advected)
    target = cells.get("target", np.zeros(scheme.space.size, bool))

    def solve_times(chain: Generator) -> tuple[dict[str, Array], Array]:
        stopped = stop(chain, "target")
        times = stopped.factors.solve(1.0 * (stopped.free & scheme.free), transposed=True)
        start = np.zeros(len(times))
        start[times.argmax()] = 1
        passage_time = np.where(times * stopped.shift > 1e-20, np.inf, times)
        is_wrong = ~(times >= 0) | (is_blend and _dips_beside(scheme.space, times, target))
        return {"passage_time": passage_time, "occupation": stopped.factors.solve(start)}, is_wrong

    def solve_committor(chain: Generator) -> tuple[Array, Array]:
        stopped = stop(chain, "target", "source")
        committor = stopped.factors.solve(stopped.loss_rates["target"], transposed=True) + cells["target"]
        return np.clip(committor, 0, 1), ~(np.abs(committor - 0.5) <= 0.5 + _OVERSHOOT)

    found = with_order_reduction(scheme, solve_times, target & (not is_blend))
    _require_representable(scheme, found["passage_time"])
    if "source" in sets:
        found["committor"] = with_order_reduction(scheme, solve_committor, cells["source"] | target)
    found = {name: np.where(scheme.domain.inside, values, np.nan) for name, values in found.items()}
    for name in found.keys() - {"occupation"} if scheme.edges else ():
        moved = at_centres(scheme.nodes(0), scheme.domain.lattice, found[name])
        is_set = target | (name == "committor" and cells["source"])
        found[name] = np.where(is_set, found[name], moved)
    found["longest_passage_time"] = np.array(np.nanmax(found["passage_time"]))
    if "source" in sets and steady:
        found["rate"] = np.array(_rate(stop(steady[1], "target", "source"), steady[0], cells["source"]))
    return found


def _dips_beside(space: Space, times: Array, target: Array) -> Array:
    """The cells near the target whose times lie well below both their neighbours' along an axis."""
    times = np.where(target | ~np.isfinite(times), np.nan, times).reshape(space.shape)
    target, dips = target.reshape(space.shape), np.zeros(space.shape, bool)
    for axis in range(space.ndim):
        is_near = np.any([np.roll(target, step, axis) for step in range(-4, 5)], axis=0)
        depths = np.minimum(np.roll(times, 1, axis), np.roll(times, -1, axis)) - times
        dips |= is_near & (depths > _DIP * np.nanmax(times, initial=0))
    return dips.ravel()


def _require_representable(scheme: Scheme, times: Array) -> None:
    """Where every jump can be undone, a way out of a region is sure to be taken from anywhere in it."""
    if np.isinf(times).any() and scheme.is_markov and (chain := scheme.generator).is_two_way:
        parts = chain.components()
        has_exit = (np.isfinite(times) | (chain.loss_rates() > 0)) & scheme.free
        if np.intersect1d(parts[np.isinf(times)], parts[has_exit]).size:
            raise SolverError("a barrier is so high that the passage times are beyond double precision", "analysis")


def _rate(stopped: "_StoppedChain", equilibrium: Array, source: Array) -> float:
    """The flux into the target of the part of the equilibrium that was last in the source, over that part's mass."""
    if not stopped.reactive_flux(1.0 * source)[0]:  # no way leads there
        return 0.0
    flux, since_source = stopped.reactive_flux(equilibrium)
    if (share := since_source.sum() + equilibrium[source].sum()) < 1e-280:
        raise SolverError("the steady state has no mass there, or too little for double precision", "analysis.source")
    if not (rate := float(flux / share)) >= 0:
        raise SolverError("the cells are too few to resolve the rate", "analysis")
    return rate


class _StoppedChain:
    """A chain that stops on reaching a set. A jump across one of the `flux_faces` is cut short at its edge."""

    def __init__(self, chain: Generator, sets: Mapping[str, tuple[Field, Array]], flux_faces: Array) -> None:
        space, (below, above) = chain.space, chain.faces
        self.free = ~np.logical_or.reduce([np.zeros(space.size, bool), *(cells for _, cells in sets.values())])
        if not sets and chain.source is not None and (whole := GTHSolver(chain)).fits():  # as the steady state has it
            self.shift, self.factors = whole.least_shift, whole.limit_factors()
            return
        here, there = np.append(below, above), np.append(above, below)
        out, back = np.append(chain.forward, chain.backward), np.append(chain.backward, chain.forward)
        free, is_diffusive = self.free, np.tile(flux_faces, 2)
        jumps = np.flatnonzero(free[here] & ((out != 0) | (back != 0)))
        is_long = is_diffusive[jumps] & (jumps % len(below) >= len(space.faces[0]))
        met, reach = _first_met(space, [cells for _, cells in sets.values()], here[jumps], there[jumps], is_long)
        self._entries, self.loss_rates = {}, {}
        for number, (name, (value, _)) in enumerate(sets.items()):
            into = jumps[met == number]
            i, j = here[into], there[into]
            ways = out[into] * space.volumes[i], back[into] * space.volumes[j]
            factors = _shortening_factor(*ways, _share_outside(value, space, i, j, reach[met == number]))
            rates = out[into] * np.where(is_diffusive[into], factors, 1)
            self.loss_rates[name] = np.bincount(i, rates, space.size).astype(float)
            self._entries[name] = i, j, rates - out[into], back[into]
        if "source" in sets:  # a term's own jumps may lead straight from one set to the other
            direct = sets["source"][1][here] & sets["target"][1][there]
            self._direct = here[direct], out[direct]
        kept = free[below] & free[above]
        kept[jumps[met >= 0] % len(below)] = False
        gth = GTHSolver(chain.with_face_rates(chain.forward * kept, chain.backward * kept))
        gth.require_memory("passage times need", "analysis")
        self.shift = max(1e-90 * GTHSolver(chain).least_shift, 1e-300)
        self.factors = GTHFactors.of(
            *gth.dissection, self.shift + chain.loss_rates() * self.free + sum(self.loss_rates.values())
        )

    def reactive_flux(self, masses: Array) -> tuple[float, Array]:
        """From steady masses: their flux from the source into the target, and the free masses last in the source.

        What the shortened jumps into the source take in addition comes straight back.
        """
        i, j, extra, back = self._entries["source"]
        leaving = np.bincount(i, extra * masses[i] + back * masses[j], len(masses)).astype(float)
        since_source, (origins, rates) = self.factors.solve(leaving), self._direct
        return float(self.loss_rates["target"] @ since_source + rates @ masses[origins]), since_source


def _shortening_factor(there: Array, back: Array, share: Array) -> Array:
    """The Scharfetter–Gummel flux over a share of the way, as a multiple of that over all of it."""
    with np.errstate(all="ignore"):
        peclet = np.clip(np.log(back / there), -700, 700)
        return np.where(np.abs(peclet) > 1e-12, np.expm1(peclet) / np.expm1(share * peclet), 1 / share)


def _first_met(space: Space, sets: list[Array], origins: Array, goals: Array, is_long: Array) -> tuple[Array, Array]:
    """The number of the set that each jump meets first, or −1; and a share of its way at which it is within that."""
    labels = np.select(sets, range(len(sets)), -1) if sets else np.full(space.size, -1)
    met, reach, long = labels[goals], np.ones(len(goals)), np.flatnonzero(is_long)
    if not (isinstance(space, Lattice) and sets and len(long)):
        return met, reach
    for share in (np.arange(11, 0, -1) + 0.01) / 12:
        points = space.between(origins[long], goals[long], share)
        index = [line.cell_of(x) for line, x in zip(space.lines, points, strict=True)]
        passed = labels[np.ravel_multi_index(index, space.shape)]
        is_new = (passed >= 0) & (passed != met[long])
        met[long[is_new]], reach[long[is_new]] = passed[is_new], share
    return met, reach


def _share_outside(value: Field, space: Space, outer: Array, inner: Array, reach: Array) -> Array:
    """How much of the way from each outer cell's centre to the inner one's lies before the set."""
    share, step = reach / 2, reach / 4
    for _ in range(0 if value.table else _BISECTIONS):
        within = value.at_points(space.between(outer, inner, share)) != 0
        share, step = share + np.where(within, -step, step), step / 2
    return share
