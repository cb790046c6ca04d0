"""A model on cells: its generator at any time, from the devices' own assembly and what they ask of the host."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax

from fpsolve.devices.advection import advection_of
from fpsolve.devices.assembly import assemble
from fpsolve.devices.cells import Cells
from fpsolve.devices.coefficients import Findings, TracedCoefficients
from fpsolve.devices.generator import DeviceGenerator, State
from fpsolve.devices.gibbs import gibbs_state
from fpsolve.devices.host_samples import Request
from fpsolve.devices.layout import Static, compiled, fetch, launching, unpadded
from fpsolve.devices.model import Model
from fpsolve.devices.moving import SIDES, averaged, sides_of
from fpsolve.devices.stages import Operator
from fpsolve.fluxes.scharfetter_gummel import unit_vector
from fpsolve.fluxes.weak_noise import drift_speeds, face_rates
from fpsolve.integrators.ssprk_control import stable_frequencies
from fpsolve.terms.sampled import TimeAverage, instant


class DeviceScheme:
    """Its `cells` hold the samples that do not change in time."""

    def __init__(self, cells: Cells, model: Static[Model]) -> None:
        self.model, requests = model, _requests(cells, model)
        self._timed = {name: each.sample for name, each in requests.items() if each.depends_on_time}
        fixed = {name: each.sample(cells, instant(0.0)) for name, each in requests.items() if not each.depends_on_time}
        self.cells = replace(cells, samples=fixed)

    def cells_at(self, average: TimeAverage) -> Cells:
        """With all the samples."""
        timed = {name: sample(self.cells, average) for name, sample in self._timed.items()}
        if self.model.value.terms.is_moving:
            timed[SIDES] = sides_of(self.model.value, self.cells, average)
        return replace(self.cells, samples=(self.cells.samples or {}) | timed)

    def generator_at(self, average: TimeAverage) -> DeviceGenerator:
        return self._constant if self.model.value.terms.is_autonomous else self._valid(assemble, average)

    @cached_property
    def _constant(self) -> DeviceGenerator:
        return self._valid(assemble, instant(0.0))

    def operator_at(self, time: float) -> tuple[Operator, list[Any]]:
        """Of a model with advection; and for each state, the fewest steps per unit time that its cells need."""
        return self._valid(_operator, instant(time))

    def _valid(self, assembled: Callable[..., Any], average: TimeAverage) -> Any:
        found, faults = _without_requests(self.cells_at(average), self.model, Static(assembled, assembled), average)
        when = "" if self.model.value.terms.is_autonomous else f", t = {average[0][0]:.6g}"
        for (key, complaint), cell in fetch(faults).items():
            self.cells.refuse_at(cell, complaint, key, when)
        return found


def _operator(cells: Cells, model: Model, average: TimeAverage) -> tuple[Any, Findings]:
    (generator, findings), lattice, every, frequencies = assemble(cells, model, average), cells.lattice, [], []
    passes = None if cells.shares is None else [cells.transmissibility(axis) > 0 for axis in range(lattice.ndim)]
    for state, (terms, advected) in enumerate(zip(model.parts.values(), model.advected, strict=True)):
        sampled, (axes, blended) = TracedCoefficients(model, terms, cells, average, findings), advected.numbers
        rows = drift_speeds(sampled, axes, blended)
        for axis, speeds in zip(blended, rows[len(axes) :], strict=True):
            rows += face_rates(sampled, axis, speeds, generator.both_ways(state)[unit_vector(lattice, axis)])
        rows = rows if passes is None else [each * cells.inside for each in rows]
        gibbs = (cells.volumes, *gibbs_state(sampled)[:2]) if advected.circulation else None
        advection, courant = advection_of(advected, lattice, cells.layout.counts, rows, passes, gibbs)
        every.append(advection)
        frequencies.append(stable_frequencies(courant, generator.exit_rates(state)))
    sources = tuple(generator.on_all_cells(part.sources) for part in generator.parts)
    source = State(sources, -generator.supplies()) if generator.has_source else None
    generator = replace(generator, parts=[part._replace(sources={}) for part in generator.parts])
    return (Operator(generator, every, Static(lattice.shape, lattice.shape), source), frequencies), findings


def _requests(cells: Cells, model: Static[Model]) -> dict[str, Request]:
    """From a trace that computes nothing."""
    found, assembled = dict[str, Request](), _operator if model.value.has_advection else assemble
    if model.value.needs_host:
        with launching():
            jax.eval_shape(
                lambda cells: found.update(assembled(unpadded(cells), model.value, instant(0.0))[1].requests),
                replace(cells, samples=None),
            )
    return found


@compiled
def _without_requests(cells: Cells, model: Static[Model], assembled: Static[Any], average: TimeAverage) -> Any:
    found, findings = averaged(assembled.value, cells, model.value, average)
    return found, findings.faults
