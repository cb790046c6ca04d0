"""Fields in time for ParaView, as VTKHDF, or as XDMF with an HDF5 file beside it."""

import xml.etree.ElementTree as ElementTree
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fpsolve.errors import InputError
from fpsolve.io.files.hdf5 import NewFile, open_hdf5
from fpsolve.mesh.coordinates import Coordinates
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array

# By dimension and corners: VTK's number for the cell, and XDMF's name.
_KINDS = {
    (1, 2): (3, "Polyline"),
    (2, 3): (5, "Triangle"),
    (2, 4): (9, "Quadrilateral"),
    (3, 4): (10, "Tetrahedron"),
    (3, 8): (12, "Hexahedron"),
}


@dataclass(frozen=True, eq=False)
class Scene:
    """`fixed` fields are (space) or (space, axis), and `moving` ones have the frame first."""

    space: Space
    times: Array
    fixed: Mapping[str, Array]
    moving: Mapping[str, Iterable[Array]]

    def geometry(self) -> tuple[Array, Array, tuple[int, str]]:
        """The points in three dimensions, each cell's corners, and their kind."""
        if self.space.ndim > 3:
            raise InputError("ParaView shows three axes at most; export to .npz")
        nodes, corners = self.space.elements()
        places = self._coordinates.in_space(list(nodes.T)) if self._coordinates else _in_space(nodes)
        return places, corners, _KINDS[self.space.dimension, corners.shape[1]]

    @property
    def _coordinates(self) -> Coordinates | None:
        return self.space.coordinates if isinstance(self.space, Lattice) else None

    def flat(self, values: Array) -> Array:
        if values.shape == self.space.shape:
            return values.ravel()
        if self._coordinates:
            return np.einsum("...a,...ab->...b", values, self._coordinates.unit_vectors(self.space.centres)).reshape(
                -1, 3
            )
        return _in_space(values.reshape(self.space.size, -1))

    def frames(self, name: str) -> Iterator[Array]:
        return map(self.flat, self.moving[name] if name in self.moving else [self.fixed[name]])


def _in_space(vectors: Array) -> Array:
    return np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1])))


def write_vtkhdf(scene: Scene, path: Path) -> None:
    points, corners, (kind, _) = scene.geometry()
    size, steps, centring = scene.space.size, len(scene.times), "Point" if scene.space.is_vertex_centred else "Cell"
    with NewFile(path) as file:
        root = file.create_group("VTKHDF")
        root.attrs.update({"Version": (2, 0), "Type": np.bytes_("UnstructuredGrid")})
        counts = {"Points": len(points), "Cells": len(corners), "ConnectivityIds": corners.size}
        root.update({f"NumberOf{name}": [count] for name, count in counts.items()})
        root.update({"Points": points, "Connectivity": corners.ravel(), "Types": np.full(len(corners), kind, np.uint8)})
        root["Offsets"] = np.arange(len(corners) + 1) * corners.shape[1]
        for name in (*scene.fixed, *scene.moving):
            count = steps if name in scene.moving else 1
            for frame, values in enumerate(scene.frames(name)):
                dataset = root.require_dataset(f"{centring}Data/{name}", (count * size, *values.shape[1:]), float)
                dataset[frame * size : (frame + 1) * size] = values
                file.check()
            if steps:
                root[f"Steps/{centring}DataOffsets/{name}"] = np.arange(steps) * size * (name in scene.moving)
        if steps:  # each of which has the same cells
            root["Steps"].attrs["NSteps"] = steps
            root["Steps"].update({"Values": scene.times, "NumberOfParts": np.ones(steps, np.int64)})
            root["Steps"].update(dict.fromkeys(("PartOffsets", "PointOffsets"), np.zeros(steps, np.int64)))
            root["Steps"].update(
                dict.fromkeys(("CellOffsets", "ConnectivityIdOffsets"), np.zeros((steps, 1), np.int64))
            )


def holds_xdmf_numbers(path: Path) -> bool:
    """Whether `write_xdmf` made this file."""
    try:
        with open_hdf5(path) as file:
            return set(file) == {"points", "corners", "fields"}
    except OSError:
        return False


def write_xdmf(scene: Scene, path: Path, numbers: Path, numbers_name: str) -> None:
    """The numbers go to the file `numbers`, which the XML knows as `numbers_name`."""
    points, corners, (_, kind) = scene.geometry()
    centring = "Node" if scene.space.is_vertex_centred else "Cell"
    root = ElementTree.Element("Xdmf", Version="3.0")
    series = ElementTree.SubElement(
        ElementTree.SubElement(root, "Domain"), "Grid", GridType="Collection", CollectionType="Temporal"
    )
    with NewFile(numbers) as file:
        file.update({"points": points, "corners": corners})
        for name in (*scene.fixed, *scene.moving):
            for frame, values in enumerate(scene.frames(name)):
                file[f"fields/{name}/{frame}"] = values
                file.check()

        def refer(parent: ElementTree.Element, tag: str, key: str, **attributes: str) -> None:
            form = {
                "Dimensions": " ".join(map(str, file[key].shape)),
                "NumberType": "Int" if key == "corners" else "Float",
            }
            item = ElementTree.SubElement(
                ElementTree.SubElement(parent, tag, attributes), "DataItem", form, Precision="8", Format="HDF"
            )
            item.text = f"{numbers_name}:/{key}"

        for frame, time in enumerate(scene.times.tolist() or [0.0]):
            grid = ElementTree.SubElement(series, "Grid", GridType="Uniform")
            ElementTree.SubElement(grid, "Time", Value=repr(time))
            counts = {"NumberOfElements": str(len(corners)), "NodesPerElement": str(corners.shape[1])}
            refer(grid, "Topology", "corners", TopologyType=kind, **counts)
            refer(grid, "Geometry", "points", GeometryType="XYZ")
            for name in (*scene.fixed, *scene.moving):
                key = f"fields/{name}/{frame if name in scene.moving else 0}"
                shape = "Vector" if file[key].ndim == 2 else "Scalar"
                refer(grid, "Attribute", key, Name=name, AttributeType=shape, Center=centring)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
