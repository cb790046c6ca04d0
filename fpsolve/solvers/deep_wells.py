"""The limit of a Markov chain whose wells trade mass at rates below the range of double precision."""

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.resolvent import Eliminator
from fpsolve.errors import SolverError

_LOG_SHIFT = -1e6  # a lower one would cost the logarithms their tenth digit
_MOST_WORK = 3e10  # some minutes


def limit_in_logarithms(eliminator: Eliminator, start: Array) -> Array:
    """The elimination of `Factors`, on the logarithms of the rates. Its sink returns what it gets as `start`."""
    if eliminator.work > _MOST_WORK or not eliminator.fits():
        raise SolverError("a barrier is so high that the steady state needs an elimination; use fewer cells")
    links, fronts = eliminator.dissection
    with np.errstate(divide="ignore"):
        outward, inward, returns = np.log(links.outward), np.log(links.inward), np.log(start)
    updates, rows, pivot = list[tuple[Array, Array]](), list[tuple[Array, Array]](), 0
    place = np.empty(len(fronts.order) + 1, int)
    for front, count in enumerate(fronts.pivots):
        members = fronts.members[fronts.starts[front] : fronts.starts[front + 1]]
        place[members] = np.arange(len(members))
        rates = np.full((len(members), len(members)), -np.inf)  # from row to column; the sink is last
        for _ in range(fronts.children[front]):
            among, update = updates.pop()
            block = np.ix_(place[among], place[among])
            rates[block] = np.logaddexp(rates[block], update)
        for k, cell in enumerate(fronts.order[pivot : pivot + count]):
            own = np.arange(links.starts[cell], links.starts[cell + 1])
            own = own[fronts.rank[links.neighbours[own]] > pivot + k]
            others = np.append(place[fronts.rank[links.neighbours[own]]], -1)
            np.logaddexp.at(rates[k], others, np.append(outward[own], _LOG_SHIFT))
            np.logaddexp.at(rates[:, k], others, np.append(inward[own], returns[cell] + _LOG_SHIFT))
            leaving, rest = rates[k, k + 1 :], rates[k + 1 :, k + 1 :]
            arriving = rates[k + 1 :, k] - np.logaddexp.reduce(leaving)
            np.logaddexp(rest, arriving[:, None] + leaving, out=rest)
            rows.append((members[k + 1 :], arriving))
        updates.append((members[count:], rates[count:, count:]))
        pivot += count
    logs = np.zeros(len(rows) + 1)
    for rank, (later, arriving) in reversed(list(enumerate(rows))):
        logs[rank] = np.logaddexp.reduce(logs[later] + arriving)
    masses = start.copy()
    masses[fronts.order] = np.exp(logs[:-1])
    return masses
