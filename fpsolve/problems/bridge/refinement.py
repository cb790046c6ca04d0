"""The levels on which a bridge is solved. Its error shows only on cells that resolve its control and its noise.

So the finest level may have more cells than the case, whose own cells then only store the frames.
"""

import math
from contextlib import suppress

import numpy as np

from fpsolve.config.case import Case, working_memory
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.error.mesh_hierarchy import MeshHierarchy, can_refine
from fpsolve.error.tensor_hierarchy import TensorHierarchy
from fpsolve.errors import InputError, SolverError
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplicial import Mesh
from fpsolve.problems.bridge.bounds import GridBounds
from fpsolve.problems.bridge.level import BridgeLevel
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import fits_in_memory

_FEWEST_CELLS = 16  # along an axis of the finest level
_MOST_PECLET = 2.0  # on the coarsest level. Beyond it, the gaps between levels understate the error
_COARSENESS = 1.3, 2.0  # there, a cell's width over that of the heat kernel: as wanted, and at most
# Cells times steps of a pass, on a level that the case did not ask for; and the most of that times the iterations.
_CHEAP, _MODERATE, _AFFORDABLE, _PATIENCE = 2e7, 1e8, 1.5e9, 2e11
# Errors of the cost, relative, and of the middle frame in L1: those worth moderate work, and the most allowed.
_GOOD, _USEFUL = (0.006, 0.03), (0.1, 0.3)
_LITTLE_COST = 0.1  # a smaller one is judged as if it were this
_TILTED_FROM = 0.1, 0.3  # the control's cell Péclet number, for one tilt on the coarsest level and for two on any
_CORRECTIONS = 4  # tilts where a drift has no noise, each of which also corrects its upwinding
_TOLERANCE, _LOOSEST = 1e-7, 3e-5  # of the residual
_SHARE_OF_GAP = 0.003  # between the coarser levels, that the residual may be


class TooCoarseError(SolverError):
    """The cells must be `factor` times as fine."""

    def __init__(self, cause: str, factor: float) -> None:
        super().__init__(cause)
        self.factor = factor


def solve_levels(case: Case, stored: BridgeLevel, factor: int) -> tuple[GridBounds, int]:
    """With every level solved, and by which factor the first is finer than the `stored` one: at least this."""
    stored.check_ends()
    factor = 2 if factor == 1 and _work(stored, 2) < _CHEAP else factor
    cause = "the noise spreads the mass by less than a cell"
    if stored.is_exact:
        wanted, least = (_power_of_two(2 * stored.coarseness / limit) for limit in _COARSENESS)
        factor = max(factor, wanted if is_affordable(stored, wanted) else least)
    while factor == 1 or is_affordable(stored, factor):
        for ratio in _ratios(stored, factor):
            try:
                bounds = GridBounds(case, _solved(_hierarchy(case, stored, factor, ratio), is_asked_for=factor == 1))
                _require_mirrors(case, bounds.hierarchy.own)
                _require(case, bounds, *(_GOOD if _work(stored, 2 * factor) < _MODERATE else _USEFUL))
                return bounds, factor
            except TooCoarseError as error:
                cause, more = error.cause, error.factor
        if ratio == 2 and not case.mesh and more > 2 and _work(stored, factor * more) > _MODERATE:
            more /= 2  # since the levels will then lie closer together
        is_free = isinstance(stored.space, Lattice) and not stored.domain.has_walls  # so that cells need not nest
        factor = math.ceil(factor * max(1.1 * more, 1.4)) if is_free else factor * _power_of_two(max(more, 2))
    advice = f"it needs more noise, or about {factor} times as many cells along each axis"
    raise SolverError(f"the cells are too coarse for this bridge: {cause}; {advice}", stored.space.kind)


def _ratios(stored: BridgeLevel, factor: int) -> tuple[float, ...]:
    """Of the cells from level to level, to be tried in turn. Halving keeps walls and jumps on faces."""
    if stored.is_exact:  # whose error falls so fast that levels close together show it
        return (2,) if 4 * stored.coarseness / factor < _COARSENESS[0] else (math.sqrt(2),)
    return (2,) if isinstance(stored.space, Mesh) or _work(stored, 2 * factor) < _MODERATE else (2, math.sqrt(2))


def _require_mirrors(case: Case, level: BridgeLevel) -> None:
    if case.terms.flux.velocity_axes:
        from fpsolve.problems.phase_space.walls import require_mirrors_for

        require_mirrors_for(case, level.domain, level.survey)


def _require(case: Case, bounds: GridBounds, of_cost: float, of_frame: float) -> None:
    """Raises TooCoarseError if an error is over its limit. The exact kernel's frames are as good as its cost."""
    levels = bounds.hierarchy.levels
    if not bounds.of_cost <= of_cost * max(levels[0].cost, _LITTLE_COST):
        raise TooCoarseError(f"its cost is {levels[0].cost:.3g}, give or take {bounds.of_cost:.2g}", 1.8)
    if not levels[0].is_exact:
        middle = [next(level.frames(np.array([case.end / 2]))) for level in levels]
        if not (error := bounds.of_frame(middle)[0]) <= of_frame:
            raise TooCoarseError(f"its middle frame may be off by {min(error, 2):.2g} in L1", 1.8)


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(math.log2(least)), 0)


def _work(stored: BridgeLevel, factor: float) -> float:
    """Of a pass on the finest level, which a mesh has refined once more. It is infinite if that does not fit."""
    if isinstance(space := stored.space, Mesh):
        return stored.kernel.work(2 * factor) if can_refine(space, math.log2(2 * factor)) else np.inf
    size = 4 * len(stored.parts) * working_memory(tuple(round(factor * count) for count in space.shape))
    return stored.kernel.work(factor) if fits_in_memory(size) else np.inf


def is_affordable(stored: BridgeLevel, factor: float) -> bool:
    return _work(stored, factor) < _AFFORDABLE


def _hierarchy(case: Case, stored: BridgeLevel, factor: int, ratio: float) -> GridHierarchy[BridgeLevel]:
    if isinstance(mesh := stored.space, Mesh):
        for _ in range(factor.bit_length() - 1):
            mesh = mesh.refined
        on_mesh = MeshHierarchy(case, stored.on(mesh))
        if len(on_mesh.levels) == 1:
            raise SolverError("cannot be refined, and a bridge's error needs that", "mesh")
        return on_mesh
    finest = np.array([count * max(factor, _power_of_two(_FEWEST_CELLS / count)) for count in stored.space.shape])
    for step in (ratio, ratio**0.5):  # a narrow end or a singularity can make a grid unusable
        with suppress(InputError):
            shapes = (np.round(finest / step**k).astype(int) for k in range(3))
            levels = [stored.on(case.lattice.with_shape(shape)) for shape in shapes]
            hierarchy = TensorHierarchy(case, levels[0])
            hierarchy.levels = levels
            return hierarchy
    raise TooCoarseError("coarser cells cannot hold the case, so nothing shows its error", 2)


def _solved(hierarchy: GridHierarchy[BridgeLevel], *, is_asked_for: bool) -> GridHierarchy[BridgeLevel]:
    """From coarse to fine, each level from the answer of the last. Cells that the case asked for may take any time."""
    coarsest, *_ = levels = hierarchy.levels[::-1]
    for place, level in enumerate(levels):
        level.fineness = 1 << place
    try:
        for level in levels:
            level.check_ends()
    except InputError as error:  # as where coarse cells close a passage, or miss a narrow end
        raise TooCoarseError(f"on the cells that show its error, {error.cause}", 2) from None
    peclet, tolerance, last = coarsest.probe(), _TOLERANCE, coarsest
    if peclet.greatest > _MOST_PECLET:
        cause = f"the cell Péclet number uh/2D is {peclet.greatest:.2g} on the cells that show its error"
        raise TooCoarseError(cause, min(peclet.greatest / _MOST_PECLET, 8))
    for level in levels:
        # A slight control is better off with no tilt, since the plain chain keeps its mass however long it runs.
        own = peclet.of_control * level.space.cell_size / coarsest.space.cell_size
        tilts = (peclet.of_control > _TILTED_FROM[0]) + (own > _TILTED_FROM[1])
        tilts = _CORRECTIONS if level.scheme.advected else tilts
        level.solve(last.potentials.arrival if level is last else _guess(last, level), tolerance, tilts)
        if (
            level is coarsest
            and not is_asked_for
            and level.potentials.iterations * levels[-1].kernel.work(1) > _PATIENCE
        ):
            cause = f"this bridge needs {levels[-1].space.describe()}, which would take many minutes"
            raise SolverError(f"{cause}; give it more noise, or ask for those cells", level.space.kind)
        gap = abs(level.potentials.cost - last.potentials.cost) / (1 + abs(level.potentials.cost))
        tolerance, last = float(np.clip(_SHARE_OF_GAP * gap, _TOLERANCE, _LOOSEST)), level
    return hierarchy


def _guess(coarse: BridgeLevel, fine: BridgeLevel) -> Array:
    """Of log ψ̂ at the end. As a density it is smooth, also in cells that a wall cuts."""
    logs = coarse.potentials.arrival - np.log(coarse.volumes)
    logs = np.where(np.isfinite(logs), logs, np.nan).reshape(len(coarse.parts), -1)
    if isinstance(coarse.space, Mesh):
        guess = coarse.space.on_refined(logs.T).T.ravel()
    else:
        guess = Interpolator(coarse.lattice, fine.lattice)(logs).ravel()
    # Too high a ψ̂ only starves a cell for one iteration. Too low a one would draw all the mass.
    return np.nan_to_num(guess, nan=np.nanmax(logs)) + np.log(fine.volumes)
