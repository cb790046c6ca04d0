"""The symmetric form, lean runs and the multigrid solve, on grids small enough to be quick."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import fpsolve as fp
from fpsolve.diagnostics.entropy import functionals
from fpsolve.generators.domain import Domain
from fpsolve.generators.symmetrised import SymmetrisedGenerator, gradient_generator
from fpsolve.integrators.exponential.action import exponential_action
from fpsolve.integrators.exponential.method_choice import MethodChoice
from fpsolve.integrators.exponential.rate_capping import Stationary
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.runtime import machine


def rough_domain(seed, shape):
    """Uneven cells, a seam on each axis by chance, walls and thin barriers."""
    rng = np.random.default_rng(seed)
    edges = (np.cumsum(rng.uniform(0.5, 1.5, cells + 1)) for cells in shape)
    lattice = Lattice(tuple(Line(name, e, bool(rng.integers(2))) for name, e in zip("xyz", edges, strict=False)))
    potential = np.where(rng.random(lattice.size) < 0.05, np.inf, rng.normal(size=lattice.size))
    domain = Domain(lattice, potential, 0.7)
    barrier_faces = rng.choice(domain.generator.open_faces, 30, replace=False)
    start = rng.random(lattice.size) ** 8 * domain.inside
    return replace(domain, barrier_faces=barrier_faces, multipliers=rng.choice([0, 1e-3], 30)), start / start.sum()


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from([(60, 40), (15, 14, 12)]), st.booleans())
def test_the_symmetrised_generator_moves_mass_as_the_plain_one(seed, shape, lean):
    domain, start = rough_domain(seed, shape)
    limit, times, chain = domain.equilibrium(start).masses, np.array([0.1, 0.5, 2]), SymmetrisedGenerator(domain)
    assert chain.exit_rates == approx(domain.generator.exit_rates, rel=1e-12)
    ours, plain = (
        next(exponential_action(each, start, limit, times, 3, rows=5 if lean else None))
        for each in (chain, domain.generator)
    )
    assert np.abs(ours - plain).sum(axis=1).max() < 1e-10


def test_observables_are_the_same_from_the_symmetrised_generator():
    domain, start = rough_domain(3, (15, 14, 12))
    masses = (start + domain.equilibrium(start).masses)[None] / 2
    ours = functionals.EntropyFunctionals(domain, domain.equilibrium(start))(masses)
    domain = replace(domain, mobility_generator=domain.generator)  # which is never symmetrised
    assert ours["fisher"] == approx(functionals.EntropyFunctionals(domain, domain.equilibrium(start))(masses)["fisher"])


@pytest.mark.parametrize("seed", range(4))
def test_regions_are_those_that_open_faces_join(seed):
    lattice = rough_domain(seed, (30, 20))[0].lattice
    domain = Domain(lattice, np.where(np.random.default_rng(seed).random(600) < 0.5, np.inf, 0), 1)
    parts = np.unique(domain.generator.components()[domain.inside], return_inverse=True)[1]
    assert np.array_equal(domain.regions[domain.inside], parts)


def test_too_deep_a_potential_is_not_symmetrised():
    domain, _ = rough_domain(0, (60, 40))
    assert not isinstance(gradient_generator(replace(domain, temperature=1e-3)), SymmetrisedGenerator)


def test_a_lean_run_takes_under_200_bytes_a_cell(tmp_path, monkeypatch):
    def run(cells):
        grid = fp.Grid(**dict.fromkeys("xyz", fp.Axis(-4, 4, cells=cells)))
        equation, start = fp.Equation(potential="(x^2 + y^2 + z^2)/2", beta=1), fp.Gaussian(mean=(1, 0, 0), std=0.6)
        return fp.evolve(grid, equation, start, end=0.02, frames=3, output=tmp_path / f"{cells}.h5")

    run(16)  # so that compiling is not counted
    cells = 100
    monkeypatch.setattr(machine, "free_memory", lambda: 1.6e8)
    tracemalloc.start()
    lean, peak = run(cells), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * cells**3
    mean, variance = np.exp(-lean.time), 1 - 0.64 * np.exp(-2 * lean.time)
    assert lean.mean[:, 0] == approx(mean, abs=1e-4)
    assert lean.kl == approx((mean**2 + 3 * (variance - 1 - np.log(variance))) / 2, abs=1e-3)


def test_a_high_barrier_is_crossed_without_an_elimination():
    """The potential is a sum over the axes, so x moves as it does on a line."""
    axis, times = Line("x", np.linspace(-2, 2, 21), False), np.linspace(1e8, 3e8, 3)

    def crossed(ndim, most_memory):
        lattice = Lattice(tuple(replace(axis, name=name) for name in "xyz"[:ndim]))
        x, *others = np.broadcast_arrays(*lattice.centres)
        domain = Domain(lattice, ((x**2 - 1) ** 2 + sum(each**2 / 4 for each in others)).ravel(), 0.05)
        start = (x < 0).ravel() / np.sum(x < 0)
        generator, limit = gradient_generator(domain), domain.equilibrium(start).masses
        method = MethodChoice.of(generator, Stationary(limit, is_subtracted=True), most_memory=most_memory)
        masses = next(exponential_action(generator, start, limit, times, 3, method=method))
        return masses @ (x > 0).ravel()

    cube, line = crossed(3, most_memory=0), crossed(1, most_memory=math.inf)
    assert 0.05 < line[-1] < 0.45
    assert cube == approx(line, abs=1e-9)
