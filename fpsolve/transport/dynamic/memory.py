"""The memory that the Benamou–Brenier solver needs, forecast from the cells and the ends alone."""

import math

import numpy as np

from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import free_memory, require_memory
from fpsolve.transport.dynamic.paths import step_count
from fpsolve.transport.moments import moment_distance

_FIXED_STEPS = 16  # the graph and its factorisations in double precision take as much as this many steps


def require_room(space: Space, source: Array, target: Array, growth: float = 0, cells: int = 0) -> int:
    """Refuse a case whose steps cannot fit, on so many `cells` or on all. Returns the most steps that do.

    It allows for mass that fills the domain, since where the mass goes is not known beforehand.
    """
    cells, dimension = cells or space.size, len(space.extent)
    # Nested dissection fills in a multiple of n log n entries in a plane, and of n^(4/3) in a volume.
    entries, slots = (6, 2 * math.log2(cells + 1), 6 * cells ** (1 / 3))[dimension - 1], 2 * dimension
    if space.is_vertex_centred:
        entries, slots = 2 * entries, 12 if dimension == 2 else 50
    per_step = cells * (4 * entries + 8 * slots + 140)
    distance = math.sqrt(moment_distance(space, source, target))
    steps = max(16, step_count(min(distance, np.pi / math.sqrt(growth or 1e-300)) / space.cell_size, 16))
    what = f"{cells:,} cells over {steps} steps of the Benamou–Brenier solver"
    require_memory((steps + _FIXED_STEPS) * per_step, what, space.kind)
    return max(int(free_memory() / per_step) - _FIXED_STEPS, steps)
