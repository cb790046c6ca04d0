"""Generators on the same cells as rows of one table, so that any weighted sum of them costs one product."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fpsolve.generators.generator import Generator, Loss
from fpsolve.mesh.graph import distinct_pairs
from fpsolve.runtime.arrays import Array


class TabulatedGenerators:
    """Each of the `rows` has the forward rates, the backward rates, the rates of loss and any source, end to end.

    Attributes
    ----------
    loss_cells, loss_sinks
        The cell and the sink of each rate of loss.
    """

    def __init__(self, generators: Sequence[Generator]) -> None:
        generators = _with_common_links(generators)
        self.pattern, self.space = (first := generators[0]), first.space
        cells, sinks = self.space.size, range(first.sinks)
        entries = [
            np.concatenate([np.zeros(0, int), *(each.losses[k].cells + k * cells for k in sinks)])
            for each in generators
        ]
        used = np.unique(np.concatenate(entries))
        self.loss_sinks, self.loss_cells = np.divmod(used, cells)
        has_source = any(each.source is not None for each in generators)

        def row(generator: Generator, entries: Array) -> Array:
            rates = np.concatenate([np.zeros(0), *(loss.rates for loss in generator.losses)])
            source = np.zeros(first.size * has_source) if generator.source is None else generator.source
            losses = np.bincount(np.searchsorted(used, entries), rates, len(used))
            return np.concatenate([generator.forward, generator.backward, losses, source])

        self.rows = np.array([row(*each) for each in zip(generators, entries, strict=True)])
        ends = np.cumsum([0, len(first.forward), len(first.forward), len(used)]).tolist()
        self._parts = [slice(*pair) for pair in pairwise([*ends, None])]
        self._of_sinks = [slice(*pair) for pair in pairwise(self.loss_sinks.searchsorted(range(first.sinks + 1)))]

    def parts(self, rows: Array) -> list[Array]:
        """The four parts of rows like its own."""
        return [rows[..., part] for part in self._parts]

    def at(self, weights: Array, *, is_clipped: bool = True) -> Generator:
        """Of the first so many rows. A weight may be negative; if `is_clipped`, a rate that then would be is 0."""
        row = weights @ self.rows[: len(weights)]
        if is_clipped:
            np.maximum(rates := row[: self._parts[-1].start], 0, out=rates)
        forward, backward, lost, source = self.parts(row)
        losses = [Loss(self.loss_cells[own], lost[own]) for own in self._of_sinks]
        return Generator(self.space, forward, backward, self.pattern.links, losses, source if len(source) else None)


def _with_common_links(generators: Sequence[Generator]) -> Sequence[Generator]:
    every = [np.array(each.links or np.zeros((2, 0), np.int32)) for each in generators]
    if all(np.array_equal(links, every[0]) for links in every[1:]):
        return generators
    space, slots = generators[0].space, len(generators[0].space.faces[0])
    ends = np.hstack(every)
    below, above, numbers = distinct_pairs(ends[0], ends[1], space.size)
    found = []
    for generator, (first, second), own in zip(
        generators, every, np.split(numbers, np.cumsum([each.shape[1] for each in every])), strict=False
    ):
        rates = np.array([generator.forward[slots:], generator.backward[slots:]])
        merged = (np.bincount(own, each, len(below)) for each in np.where(first < second, rates, rates[::-1]))
        plain = Generator(
            space, generator.forward[:slots], generator.backward[:slots], None, generator.losses, generator.source
        )
        found.append(plain.with_links([(below, above, *merged)]))
    return found
