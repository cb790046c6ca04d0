"""The steady state of an open system, in which sources balance losses: A m + s = 0."""

from functools import partial

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.discretisation.schemes import discretise
from fpsolve.errors import EmptiedError, FpsolveError, InputError, SolverError
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator, Loss
from fpsolve.integrators.exponential.action import MOST_NEGATIVE
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import fits_in_memory
from fpsolve.stationary.markov_limit import LinearSolver, markov_limit
from fpsolve.stationary.steady_state import solve_steady

# The net source of a closed region, over the sum of its parts' sizes, that round-off and quadrature may explain.
_ROUND_OFF, _QUADRATURE = 1e-9, 0.1
_CANCELLATION = 1e-11  # of a sink's supply
_TRACE = 1e-20  # the share of a mass or a source that the least shift may account for


def open_steady_state(scheme: Scheme, start: Array, method: LinearSolver = None) -> tuple[Array, Generator]:
    """The masses, and the generator whose steady state they are. A closed region keeps the mass that `start` gives it.

    Raises InputError if mass piles up for ever, and EmptiedError if the balance needs a negative density.
    """
    cells = scheme.space.size
    if not scheme.has_linear_form:
        raise InputError("this is required, since on a mesh a steady state needs noise", "time")
    masses, generator = solve_steady(
        scheme, partial(_balance, scheme, scheme.initial_state(start)[:cells], method), method
    )
    if not -masses[masses < 0].sum() <= MOST_NEGATIVE * np.abs(masses).sum():
        place = scheme.space.describe_cell(int(np.argmin(masses / scheme.space.volumes)))
        raise EmptiedError(f"takes more than there is: the steady state would be negative at {place}")
    fixed = scheme.fixed_masses(0)
    return np.maximum(masses, 0) + (0 if fixed is None else fixed[:cells]), generator


def steady_outflow(generator: Generator, masses: Array) -> Array:
    """The net flow into each sink.

    Behind a barrier, a reservoir's is a tiny difference of what it gives and takes. So the busiest sink's flow comes
    from the balance with the others, if that changes it by no more than round-off.
    """
    outflow = generator.outflow(masses)
    if generator.source is not None:
        supplies = np.abs(generator.source[generator.space.size :])
        busiest = int(supplies.argmax())
        if abs(outflow.sum()) <= _CANCELLATION * supplies[busiest]:
            outflow[busiest] = -np.delete(outflow, busiest).sum()
    return outflow


def _balance(scheme: Scheme, start: Array, method: LinearSolver, generator: Generator) -> Array:
    """Each mass keeps its own relative accuracy where the source is positive."""
    source, parts = _source_in_cells(generator), generator.components()
    is_closed = (np.bincount(parts, np.abs(generator.loss_rates())) == 0)[parts]
    least_shift = GTHSolver(generator).least_shift
    if source[is_closed].any():
        source = _compatible(scheme, source, parts, is_closed)
        masses = markov_limit(generator, start, method=method)
        masses += _zero_mean_solution(generator, source, parts, is_closed, method)
    elif least_shift * start.sum() < _TRACE * np.abs(source).sum():
        masses = markov_limit(generator, start, source, method)
    else:  # where the start drains away, the least shift leaves a trace of it, which would outweigh the source
        kept = markov_limit(generator, start, method=method)
        masses = kept * (np.bincount(parts, kept) > _TRACE * np.bincount(parts, start))[parts]
        masses += markov_limit(generator, 0 * start, source, method)
    sizes = np.nan_to_num(np.abs(masses), nan=np.inf)
    if source.any() and least_shift * sizes.max() > _TRACE * np.abs(source).sum():
        if generator.is_two_way:  # so there is a way out
            raise SolverError("a barrier is so high that the steady mass is beyond double precision", "equation")
        cell = int(sizes.argmax())
        raise _no_balance(scheme, cell, -np.inf if masses[cell] < 0 else np.inf, parts == parts[cell])
    return masses


def _source_in_cells(generator: Generator) -> Array:
    return np.zeros(generator.space.size) if generator.source is None else generator.cell_source


def _compatible(scheme: Scheme, source: Array, parts: Array, is_closed: Array) -> Array:
    """The source with a sum of 0 in each closed region, which is the compatibility condition of a Neumann problem.

    A sum is put down to the quadrature, and removed, only if it falls to under half on cells twice as fine.
    """
    net, gross = (np.bincount(parts, is_closed * values) for values in (source, np.abs(source)))
    is_wrong, domain = np.abs(net) > _ROUND_OFF * gross, scheme.domain
    is_small = (np.abs(net) <= _QUADRATURE * gross).all()
    if (
        is_wrong.any()
        and is_small
        and len(scheme.parts) == 1
        and not domain.wall
        and fits_in_memory(400 * 2**scheme.space.dimension * len(source))
    ):
        space, potential = scheme.space.subdivide(domain.potential, 2)
        finer = discretise(scheme.terms, Domain(space, potential, domain.temperature), unit=scheme.unit)
        finer_parts = scheme.space.subdivide(parts, 2)[1].astype(int)
        is_wrong &= np.abs(np.bincount(finer_parts, _source_in_cells(finer.generator))) > np.abs(net) / 2
    if is_wrong.any():
        cell = int(np.argmax(is_wrong[parts] * np.abs(source)))
        raise _no_balance(scheme, cell, net[parts[cell]], parts == parts[cell])
    return source - np.abs(source) * (net / np.maximum(gross, 1e-300))[parts]


def _zero_mean_solution(
    generator: Generator, source: Array, parts: Array, is_closed: Array, method: LinearSolver
) -> Array:
    """In a closed region the solution is free by a multiple of the stationary distribution. One cell is grounded."""
    stationary = markov_limit(generator, is_closed / np.bincount(parts)[parts], method=method) * is_closed
    order = np.argsort(-stationary)
    fullest = order[np.unique(parts[order], return_index=True)[1]]
    ground = Loss(fullest, is_closed[fullest] * np.abs(generator.exit_rates).max())
    masses = markov_limit(generator.with_exchange([*generator.losses, ground]), np.zeros(len(parts)), source, method)
    return masses - stationary * np.bincount(parts, masses)[parts]


def _no_balance(scheme: Scheme, cell: int, net: float, region: Array) -> FpsolveError:
    """For a `region` that gains this much per unit time, or inf if that is not known. It names the greatest source."""
    place = scheme.space.describe_cell(cell)
    if net < 0:
        return EmptiedError(f"takes mass at {place} that nothing replaces")
    sources = scheme.sources(0.0)
    gains = {sink: masses @ region[cells] for sink, cells, masses in sources if region[cells].any()}
    key = scheme.terms.sinks[max(gains, key=gains.__getitem__)].key if gains else scheme.terms.source_key
    rate = f" (on these cells, a net {net * scheme.unit:.3g} per unit time)" if net < np.inf else ""
    return InputError(
        f"the mass that enters has nowhere to go from {place}{rate}, so there is no steady state; "
        "add killing or a boundary that lets it out, or give [time]",
        key,
    )
