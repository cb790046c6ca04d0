"""Mean passage times, committors and transition rates, by eliminations that keep their relative accuracy."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.elimination import Factors
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.resolvent import Eliminator
from fpsolve.discrete.sampling import at_points
from fpsolve.discrete.terrain import sample_set
from fpsolve.errors import InputError, SolverError, located
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.table import Table
from fpsolve.model.coefficients import Placed
from fpsolve.solvers.steady import within_bounds

_BISECTIONS = 20
_OVERSHOOT = 1e-9  # of a chance past 0 or 1


def sample_sets(dynamics: Dynamics, sets: Mapping[str, Placed]) -> dict[str, Array]:
    cells = {}
    for name, value in sets.items():
        with located(f"analysis.{name}"):
            cells[name] = sample_set(value, dynamics.lattice) & dynamics.landscape.inside
            if not cells[name].any():
                raise InputError("lies wholly outside the domain")
    if "source" in cells:
        chain = dynamics.linear(np.ones(dynamics.lattice.size, bool))
        labels = np.append(cells["source"] + 2 * cells["target"], np.zeros(chain.sinks, int))
        below, above = (ends[chain.open_faces] for ends in chain.faces)
        if len(meeting := np.append(np.flatnonzero(labels == 3), below[labels[below] * labels[above] == 2])):
            place = dynamics.lattice.describe_cell(int(meeting[0]))
            raise InputError(f"meets the target at {place}; there must be cells between the two", "analysis.source")
    return cells


def passages(dynamics: Dynamics, sets: Mapping[str, Placed], steady: tuple[Array, Operator] | None) -> dict[str, Array]:
    """`passage_time`; with a source, `committor`; and with `steady` masses and their chain, `rate`. Walls are NaN."""
    cells = sample_sets(dynamics, sets)

    @lru_cache(1)
    def stop(chain: Operator, *names: str) -> _Stopped:
        return _Stopped(chain, {name: (sets[name], cells[name]) for name in names if name in sets}, dynamics.operator)

    def waits(chain: Operator) -> tuple[Array, Array]:
        stopped = stop(chain, "target")
        times = stopped.factors.solve(1.0 * stopped.free, transposed=True)
        return np.where(times * stopped.shift > 1e-40, np.inf, times), ~(times >= 0)

    def chances(chain: Operator) -> tuple[Array, Array]:
        stopped = stop(chain, "target", "source")
        committor = stopped.factors.solve(stopped.leaks["target"], transposed=True) + cells["target"]
        return np.clip(committor, 0, 1), ~(np.abs(committor - 0.5) <= 0.5 + _OVERSHOOT)

    found = {"passage_time": within_bounds(dynamics, waits, cells.get("target", np.zeros(dynamics.lattice.size, bool)))}
    if "source" in sets:
        found["committor"] = within_bounds(dynamics, chances, cells["source"] | cells["target"])
    found = {name: np.where(dynamics.landscape.inside, values, np.nan) for name, values in found.items()}
    if "source" in sets and steady:
        is_cut_off = not stop(steady[1], "target", "source").connects(cells["source"])
        found["rate"] = np.array(
            0.0 if is_cut_off else _rate(stop(steady[1], "target", "source"), steady[0], cells["source"])
        )
    return found


def _rate(stopped: "_Stopped", equilibrium: Array, source: Array) -> float:
    """The flux into the target of the part of the equilibrium that was last in the source, over that part's mass."""
    since_source = stopped.factors.solve(stopped.entering("source", equilibrium))
    if (share := since_source.sum() + equilibrium[source].sum()) < 1e-280:
        raise SolverError("the steady state has no mass there, or too little for double precision", "analysis.source")
    if not (rate := float(stopped.leaks["target"] @ since_source / share)) >= 0:
        raise SolverError("the cells are too few to resolve the rate", "analysis")
    return rate


class _Stopped:
    """A chain that stops on reaching a set. A jump of its `noisy` part is cut short where the set really begins."""

    def __init__(self, chain: Operator, sets: Mapping[str, tuple[Placed, Array]], noisy: Operator) -> None:
        lattice, (below, above) = chain.lattice, chain.faces
        self.free = ~np.logical_or.reduce([np.zeros(lattice.size, bool), *(cells for _, cells in sets.values())])
        free, self._entries, self.leaks = np.append(self.free, np.zeros(chain.sinks, bool)), {}, {}
        here, there = np.append(below, above), np.append(above, below)
        out, back = np.append(chain.forward, chain.backward), np.append(chain.backward, chain.forward)
        for name, (value, cells) in sets.items():
            jumps = np.flatnonzero(
                free[here] & np.append(cells, np.zeros(chain.sinks, bool))[there] & ((out != 0) | (back != 0))
            )
            i, j = here[jumps], there[jumps]
            ways = out[jumps] * lattice.volumes[i], back[jumps] * lattice.volumes[j]
            factors = _speed_up(*ways, _share_outside(value, lattice, i, j))
            rates = out[jumps] * np.where(jumps % len(below) < len(noisy.forward), factors, 1)
            self.leaks[name] = np.bincount(i, rates, lattice.size).astype(float)
            self._entries[name] = i, j, rates - out[jumps], back[jumps]
        kept = free[below] & free[above]
        eliminator = Eliminator(replace(chain, forward=chain.forward * kept, backward=chain.backward * kept))
        eliminator.require_memory("passage times need", "analysis")
        self.shift = Eliminator(chain).least_shift
        self.factors = Factors.of(
            *eliminator.dissection, self.shift + chain.leaks() * self.free + sum(self.leaks.values())
        )

    def connects(self, source: Array) -> bool:
        """Whether any way leads from the source to the target."""
        return bool(self.leaks["target"] @ self.factors.solve(self.entering("source", 1.0 * source)))

    def entering(self, name: str, equilibrium: Array) -> Array:
        """The steady flow out of a set. What the shortened jumps take in addition comes straight back."""
        i, j, extra, back = self._entries[name]
        return np.bincount(i, extra * equilibrium[i] + back * equilibrium[j], len(equilibrium)).astype(float)


def _speed_up(there: Array, back: Array, share: Array) -> Array:
    """The Scharfetter–Gummel flux over a share of the way, as a multiple of that over all of it."""
    with np.errstate(all="ignore"):
        rise = np.clip(np.log(back / there), -700, 700)
        return np.where(np.abs(rise) > 1e-12, np.expm1(rise) / np.expm1(share * rise), 1 / share)


def _share_outside(value: Placed, lattice: Lattice, outer: Array, inner: Array) -> Array:
    """How much of the way from each outer cell's centre to the inner one's lies outside the set."""
    share, step = np.full(len(outer), 0.5), 0.25
    ends = zip(
        lattice.lines, np.unravel_index(outer, lattice.shape), np.unravel_index(inner, lattice.shape), strict=True
    )
    ways = [(line, line.centres[i], line.nearest_image(line.centres[j] - line.centres[i])) for line, i, j in ends]
    for _ in range(0 if isinstance(value, Table) else _BISECTIONS):
        within = at_points(value, lattice.names, [line.wrap(x + share * way) for line, x, way in ways]) != 0
        share, step = share + np.where(within, -step, step), step / 2
    return share
