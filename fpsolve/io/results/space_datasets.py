"""A grid or a mesh as the datasets of a result, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fpsolve.config.schema import MESH
from fpsolve.mesh.coordinates import Coordinates
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array


def space_datasets(space: Space) -> dict[str, Array]:
    if isinstance(space, Mesh):
        parts = space.simplices, np.array(space.links[:2], np.int64), space.links[2]
        return {"cell": np.arange(float(space.size)), "points": space.points} | dict(zip(MESH, parts, strict=True))
    assert isinstance(space, Lattice)
    centres = {line.name: line.centres for line in space.lines}
    return centres | {f"grid/edges_{line.name}": line.edges for line in space.lines}


def stored_space(datasets: Mapping[str, Any], attributes: Mapping[str, Any]) -> Lattice | Mesh:
    """The datasets may be in memory, or those of an open HDF5 file."""
    if "points" in datasets:
        simplices, links, weights = (np.asarray(datasets[name]) for name in MESH)
        return Mesh.of_clean(np.array(datasets["points"]), simplices, {}, (*links.astype(np.int32), weights))
    axes = zip(attributes["axes"], attributes["periodic"], strict=True)
    lines = tuple(Line(str(name), np.asarray(datasets[f"grid/edges_{name}"]), bool(ring)) for name, ring in axes)
    system = attributes.get("coordinates")
    return Lattice(lines, Coordinates.of(system, len(lines)) if system else None)
