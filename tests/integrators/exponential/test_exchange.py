"""Losses and sources in exp(tA), against dense matrices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from fpsolve.errors import EmptiedError
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Loss
from fpsolve.generators.symmetrised import SymmetrisedGenerator
from fpsolve.integrators.exponential.action import exponential_action
from fpsolve.integrators.exponential.chebyshev import Chebyshev
from fpsolve.integrators.exponential.cropping import Cropping
from fpsolve.integrators.exponential.method_choice import MethodChoice
from fpsolve.integrators.exponential.rate_capping import Stationary
from fpsolve.integrators.exponential.shift_invert import ShiftInvertArnoldi
from fpsolve.linalg.multigrid import Multigrid
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.mesh.lattice import Lattice, Line
from tests.integrators.exponential.methods import METHODS


def lattice_of(shape, periodic=False):
    return Lattice(tuple(Line(name, np.arange(n + 1.0), periodic) for name, n in zip("xy", shape, strict=False)))


def dense(generator, start, time):
    """By squaring non-negative matrices, which keeps every entry's digits at any stiffness."""
    size, cells = generator.size, generator.space.size
    matrix = np.column_stack([generator @ unit for unit in np.eye(size)])
    top = max(-matrix.diagonal().min(), 1 / time)
    squarings = int(np.log2(top * time)) + 2
    step, uniformised = time / 2.0**squarings, np.zeros((2 * size, 2 * size))
    uniformised[:size] = np.hstack([matrix, np.eye(size) / step]) * step
    uniformised += np.eye(2 * size) * top * step
    term = total = np.eye(2 * size)
    for k in range(1, 20):
        term = term @ uniformised / k
        total = total + term
    flow, mean_flow = np.hsplit(total[:size] * np.exp(-top * step), 2)
    for _ in range(squarings):
        flow, mean_flow = flow @ flow, (mean_flow + flow @ mean_flow) / 2
        flow, mean_flow = flow / flow.sum(axis=0), mean_flow / mean_flow.sum(axis=0)
    source = np.zeros(size) if generator.source is None else generator.source
    return flow @ start + time * (mean_flow[:, :cells] @ source[:cells] + np.append(np.zeros(cells), source[cells:]))


def open_problem(seed, depth, killing, supply, is_empty):
    random = np.random.default_rng(seed)
    lattice = lattice_of([(24,), (8, 4)][seed % 2], periodic=seed % 3 == 0)
    size, x = lattice.size, np.linspace(-1.4, 1.4, lattice.size)
    domain = Domain(lattice, depth * (x**2 - 1) ** 2 + random.random(size), 1)
    killed, fed = (np.flatnonzero(random.random(size) < random.choice([0.15, 1])) for _ in range(2))
    losses = [Loss(killed, killing * random.random(len(killed))), Loss(np.array([0]), np.array([seed % 5 // 3.0]))]
    source = np.bincount(fed, supply * random.random(len(fed)), size + 2).astype(float)
    source[-1] = -source.sum()
    generator = SymmetrisedGenerator(domain) if seed % 7 < 3 else domain.generator
    start = np.append(random.dirichlet(np.full(size, 0.2)) * (not (is_empty and supply)), [0, 0])
    return generator.with_exchange(losses, source if supply else None), start


def assert_matches_dense(generator, start, times, **options):
    cells, times = generator.space.size, np.array(times, float)
    found = next(exponential_action(generator, start, None, times, len(times), **options))
    for time, state in zip(times, found, strict=True):
        exact = dense(generator, start, time)
        assert np.abs(state - exact)[:cells].sum() <= 2e-9 * (start.sum() + exact[:cells].sum())
        assert np.abs(state - exact)[cells:].sum() <= 2e-9 * (start.sum() + time * generator.supply)


PROBLEMS = st.builds(
    open_problem,
    seed=st.integers(0, 9999),
    depth=st.sampled_from([0, 3, 30]),
    killing=st.sampled_from([0, 1e-9, 1, 1e8]),
    supply=st.sampled_from([0, 1e-30, 1e-6, 1, 1e30]),
    is_empty=st.booleans(),
)
TIMES = st.sampled_from([(1e-9, 1e-3), (0.5, 1, 1.5), (5,), (30, 300), (1e-4, 0.3, 50, 1e7, 1e20)])


@settings(max_examples=60)
@given(PROBLEMS, TIMES, st.booleans())
def test_any_losses_and_sources_match_a_dense_exponential(problem, times, lean):
    assert_matches_dense(*problem, times, rows=4 if lean else None)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_each_method_takes_a_source_by_itself(method, seed):
    generator, start = open_problem(seed, 2, 1, 1, is_empty=seed < 2)
    assert_matches_dense(generator, start, (0.1, 5, 50), method=METHODS[method](generator))


@pytest.mark.parametrize("supply", [0, 1e-25])
def test_what_survives_keeps_its_digits(supply):
    """Under an even killing rate of 1, the mass is exp(−t) + supply."""
    lattice, times = lattice_of((20,)), np.array([30.0, 70])
    source = np.append(np.full(20, supply / 20), -supply)
    generator = Domain(lattice, np.zeros(20), 1).generator.with_exchange([Loss(np.arange(20), np.ones(20))], source)
    found = next(exponential_action(generator, np.eye(21)[3], None, times, 2))
    assert found[:, :20].sum(axis=1) == approx(np.exp(-times) + supply, rel=1e-3, abs=0)


@pytest.mark.parametrize(("end", "is_emptied"), [(0.99, False), (1.01, True), (1e9, True)])
def test_a_negative_source_takes_only_what_is_there(end, is_emptied):
    generator = Domain(lattice_of((10,)), np.zeros(10), 1).generator
    generator = generator.with_exchange([Loss()], np.append(np.full(10, -0.1), 1))
    frames = exponential_action(generator, np.append(np.full(10, 0.1), 0), None, np.array([end]), 1)
    if is_emptied:
        with pytest.raises(EmptiedError, match="takes more than there is"):
            next(frames)
    else:
        assert next(frames)[0] == approx([0.001] * 10 + [0.99], abs=1e-10)


@pytest.mark.parametrize("lean", [False, True])
def test_capping_and_cropping_change_no_frame_under_losses(lean):
    lattice = lattice_of((80, 70))
    x, y = (lattice.flat_points.T - [[40], [35]]) / 10
    domain = Domain(lattice, 2 * (x**2 - 1) ** 2 + y**4, 1)
    losses = [Loss(np.arange(lattice.size), (1 + np.tanh(x)) / 50), Loss(np.arange(70), np.ones(70))]
    generator, times = SymmetrisedGenerator(domain).with_exchange(losses), np.array([20.0, 100, 400, 1500, 3000])
    start = np.append(np.exp(-8 * ((x - 1) ** 2 + y**2)), [0, 0])
    start /= start.sum()
    cropping = Cropping(
        generator, domain, Stationary(domain.equilibrium().masses, False), times[-1], 4 if lean else None
    )
    found, plain = (
        next(exponential_action(generator, start, None, times, 5, method=each)) for each in (cropping, None)
    )
    assert cropping.crop.lattice.size < 0.6 * lattice.size
    assert np.abs(found - plain).sum(axis=1).max() < 3e-10
    assert found[:, :-2].sum(axis=1) == approx(plain[:, :-2].sum(axis=1), rel=1e-5, abs=0)


@pytest.mark.parametrize("most_cycles", [200, 1])
def test_multigrid_takes_a_source_and_elimination_stands_in_if_it_stalls(most_cycles):
    lattice = Lattice(tuple(Line(name, np.arange(9.0)) for name in "xyz"))
    potential, source = np.random.default_rng(0).random((2, 512))
    generator = Domain(lattice, potential, 1).generator
    generator = generator.with_exchange([Loss(np.arange(64), np.full(64, 1e-6))], np.append(source, -source.sum()))
    solvers = Multigrid(generator, most_blocks=30, most_cycles=most_cycles), GTHSolver(generator)
    choice = MethodChoice(Chebyshev(generator, None), [ShiftInvertArnoldi(generator, each) for each in solvers], 0)
    found, direct = (
        next(exponential_action(generator, np.zeros(513), None, np.array([1e7]), 1, method=each))
        for each in (choice, METHODS["arnoldi"](generator))
    )
    assert found == approx(direct, rel=1e-8)
    assert len(choice.implicit) == (2 if most_cycles > 1 else 1)
