"""Weighted graph Laplacians, by GTH factorisation, which stays accurate however much the weights differ."""

import numpy as np

from fpsolve.linalg.dissection import dissect_graph
from fpsolve.linalg.gth import GTHFactors
from fpsolve.runtime.arrays import Array


class Laplacians:
    """The edges join `below` to `above`. `regions` numbers each node's connected part."""

    def __init__(self, below: Array, above: Array, places: Array, regions: Array) -> None:
        self._ends = below.astype(np.int32), above.astype(np.int32)
        numbers = np.arange(1.0, len(below) + 1)  # as rates, so that each link tells which edge it is
        self._links, self.fronts = dissect_graph(*self._ends, numbers, numbers, places)
        self._edges = self._links.outward.astype(np.int64) - 1
        linked = self.fronts.order
        self._grounds = linked[np.unique(regions[linked], return_index=True)[1]]

    @property
    def bytes_each(self) -> float:
        return 16.0 * self.fronts.entries

    def factor(self, conductances: Array, loss_rates: Array | None = None) -> GTHFactors:
        """With no `loss_rates`, the sources must sum to 0 in each region, and one node of each is held at 0."""
        if loss_rates is None:
            loss_rates = np.zeros(len(self.fronts.rank))
            loss_rates[self._grounds] = conductances.max(initial=0)
        rates = conductances[self._edges]
        return GTHFactors.of(self._links._replace(outward=rates, inward=rates), self.fronts, loss_rates)

    def differences(self, potential: Array) -> Array:
        return potential[self._ends[1]] - potential[self._ends[0]]
