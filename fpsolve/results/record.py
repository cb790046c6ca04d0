"""The datasets and attributes of a result, and what can be read off them."""

import copy
import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.config.schema import KEPT, SPACE, dimensions_of, marginal_name
from fpsolve.errors import InputError, suggestion
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.io.files.outputs import InputFiles
from fpsolve.io.results.checkpoints import leaves
from fpsolve.io.results.disk_array import DiskArray
from fpsolve.io.results.space_datasets import space_datasets, stored_space
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array

_parsed = lru_cache(maxsize=2)(tomllib.loads)  # a summary looks up dozens of keys, and a case may be megabytes long


@dataclass(eq=False, repr=False)
class Record:
    """The data of a `Result`, which adds the ways to show and save it."""

    datasets: dict[str, Array]
    attrs: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        values = self.sliceable(name)
        return values.mapped() if isinstance(values, DiskArray) else values

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("datasets", ()):
            raise AttributeError(f"the result has no '{name}'; {suggestion(name, vars(self).get('datasets', ()))}")
        return self[name]

    def __contains__(self, name: str) -> bool:
        return name in self.datasets

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.names()]

    def names(self) -> list[str]:
        """List the datasets at the file's root.

        Returns
        -------
        list of str
        """
        return [name for name in self.datasets if "/" not in name]

    def dimensions(self, name: str) -> tuple[str, ...]:
        """Name the dimensions of a dataset.

        Parameters
        ----------
        name : str
            The dataset.

        Returns
        -------
        tuple of str
            As in ``("time", "x", "y")``. It is empty for a number, and for most datasets in groups.
        """
        if name in self.axes:
            return (name,)
        state = ["state"] if self.states and name not in ("volume", "points") else []
        kept = self.marginals.get(name.removeprefix("steady_"), [])
        groups = {SPACE: [*state, *self.space_dimensions], KEPT: [*state, *kept]}
        return tuple(axis for part in dimensions_of(name) for axis in groups.get(part, [part]))

    def sliceable(self, name: str) -> Any:
        """Get a dataset without reading or mapping all of it.

        Parameters
        ----------
        name : str
            The dataset.

        Returns
        -------
        array_like
            To index or loop over. Of frames on disk, only those taken are ever in memory.
        """
        values: Array | DiskArray = self.datasets[name]
        if dimensions_of(name)[:1] != ("time",) or name in self.axes:
            return values
        done = int(self.datasets["frames_done"])
        return values.first(done) if isinstance(values, DiskArray) else values[:done]

    def read_frame(self, number: int) -> Array:
        """Read the density of one frame, and keep no other in memory.

        Parameters
        ----------
        number : int
            Among the finished frames. It may count from the end.

        Returns
        -------
        ndarray, shape (space)

        Raises
        ------
        InputError
            If the frame was not stored.
        """
        if self.stores_frames:
            return self.sliceable("density")[number]
        if range(self.frames_done)[number] not in self.stored_frames:
            raise InputError(f"the result lacks frame {number}, since {self.why_not_stored}")
        return self["last_density"]

    def masses(self) -> Iterator[Array]:
        """Go through the finished frames, one at a time.

        Yields
        ------
        ndarray, shape (cell)
            The mass in each cell.
        """
        frames = self.sliceable("density") if "density" in self else map(self.read_frame, range(self.frames_done))
        for density in frames:
            yield (density * self.volume).ravel()

    def stated(self, *keys: str) -> Any:
        """Look up what the case says.

        Parameters
        ----------
        *keys : str
            The path to a value, as in ``"equation", "potential"``.

        Returns
        -------
        object
            None if the case says nothing there.
        """
        found: Any = _parsed(self.attrs["case"])
        for key in keys:
            found = (found or {}).get(key)
        return copy.deepcopy(found)

    @property
    def axes(self) -> list[str]:
        """The names of the axes, in the case's order."""
        return [str(name) for name in self.attrs["axes"]]

    @property
    def states(self) -> list[str]:
        """The names of the states, in the case's order. It is empty if the case has none."""
        return json.loads(self.attrs.get("states", "[]"))

    @property
    def marginals(self) -> dict[str, list[str]]:
        """The axes of each stored marginal, by its dataset's name."""
        return {marginal_name(axes): axes for axes in json.loads(self.attrs.get("marginals", "[]"))}

    @property
    def stored_density(self) -> str:
        """Which frames of the density it holds: ``"all"``, ``"last"`` or ``"none"``."""
        return str(self.attrs.get("stored_density", "all"))

    @property
    def stores_frames(self) -> bool:
        """Whether it holds the density of every finished frame."""
        return self.stored_density == "all"

    @property
    def stored_frames(self) -> range:
        """The numbers of those whose density it holds. The last frame alone comes only with the end of the run."""
        done = int(self.frames_done)
        if self.stored_density == "last" and done == len(self.datasets["time"]):
            return range(done - 1, done)
        return range(done if self.stores_frames else 0)

    @property
    def why_not_stored(self) -> str:
        return f'output.density is "{self.stored_density}"'

    @property
    def has_steady_state(self) -> bool:
        """Whether the run found one. Without `has_fields`, only its numbers and marginals are stored."""
        return "equilibrium" in self or "equilibrium_error" in self

    @property
    def has_fields(self) -> bool:
        """Whether it holds the constant fields on the whole grid, such as the potential and the steady state."""
        return not self.attrs.get("fields_left_out")

    @cached_property
    def whole_cells(self) -> Space:
        """The grid or mesh. Unlike `sampled_domain`, it takes no memory in proportion to a grid."""
        return stored_space(self.datasets, self.attrs)

    @property
    def space_dimensions(self) -> list[str]:
        return ["cell"] if self.on_mesh else self.axes

    @property
    def on_mesh(self) -> bool:
        return "points" in self

    @property
    def is_open_system(self) -> bool:
        """Whether a source, an inflow or a reservoir can add mass."""
        return self.attrs.get("equation") == "open"

    @property
    def starts_periodic(self) -> bool:
        """Whether the frames are those of a periodic state."""
        time = self.stated("time") or {}
        has_start = self.stated("initial") or self.is_open_system  # which may start empty
        return "period" in time and not (has_start and time.keys() & {"end", "at"})

    def has_quantity(self, name: str) -> bool:
        """Tell a dataset that the run computed from an axis, which may have the name of one that it did not.

        Parameters
        ----------
        name : str
            The dataset, such as ``"produced"``.

        Returns
        -------
        bool
        """
        return name in self and name not in self.axes

    @property
    def has_particles(self) -> bool:
        return self.has_quantity("particles")

    @property
    def described_terms(self) -> list[dict[str, Any]]:
        """Each term's `Term.describe`, beginning with drift and diffusion. Results of 0.3.0 or earlier have none."""
        return json.loads(self.attrs.get("terms", "[]"))

    @property
    def velocity_axes(self) -> dict[str, str]:
        """In phase space, the velocity of each position. A result from before walls reversed it has none."""
        pairs = self.described_terms[0].get("velocity_axes", ()) if self.described_terms else ()
        return {self.axes[position]: self.axes[velocity] for position, velocity in pairs}

    @property
    def absorbing(self) -> list[str]:
        """The NAME of each `outflow_NAME` or `steady_outflow_NAME`: a boundary, killing, or a user's term."""
        prefix = "outflow_" if "time" in self else "steady_outflow_"
        names = [name.removeprefix(prefix) for name in self.datasets if name.startswith(prefix)]
        return [name for name in names if not (name.endswith("_error") and name.removesuffix("_error") in names)]

    @property
    def reinjected(self) -> list[str]:
        """Those of the `absorbing` names whose mass comes back."""
        return [term["name"] for term in self.described_terms if term["term"] == "Reinjection"]

    @property
    def mass_scales(self) -> Array:
        """What each frame's error is judged against: the most mass that there has been so far."""
        start = max(self.attrs["initial_mass"], 1e-300)
        may_grow = self.is_open_system or "growth_length" in self.attrs
        return np.fmax.accumulate(np.fmax(self.mass, start)) if may_grow else np.full(len(self.time), start)

    @property
    def equilibrium_mass(self) -> float:
        return float(
            self.steady_mass
            if self.is_open_system or self.has_quantity("steady_waiting")
            else self.attrs["initial_mass"]
        )

    @property
    def input_files(self) -> InputFiles:
        """The tables that the case read. A result that does not list them has at least their names in its case."""
        if "input_files" in self.attrs:
            return dict(json.loads(self.attrs["input_files"]))
        stated = leaves(self.stated(), ".")
        return {Path(value).name: "" for key, value in stated if key.endswith((".potential.file", ".density.file"))}

    @cached_property
    def sampled_domain(self) -> Domain:
        """The cells, potential and temperature, from which a gradient's generator follows. It is flat without β."""
        temperature = 0.0 if self.states else float(self.attrs.get("temperature", 0))
        potential = np.where(self.volume > 0, self.datasets.get("potential", 0.0) if temperature else 0.0, np.inf)
        space = self.whole_cells
        if self.attrs.get("cut_cells") and isinstance(space, Lattice):
            shares = np.where(self.volume > 0, self.volume, np.nan).ravel() / space.volumes
            space = CutLattice(space.lines, space.coordinates, shares=np.nan_to_num(shares, nan=1))
        domain = Domain(space, potential.ravel(), temperature or 1.0)
        if "grid/faces" not in self:
            return domain
        names, order = domain.space.face_names, np.argsort(self["grid/faces"])
        faces = np.flatnonzero(np.isin(names, self["grid/faces"]))
        stored = np.searchsorted(self["grid/faces"], names[faces], sorter=order)
        return replace(domain, barrier_faces=faces, multipliers=self["grid/openings"][order[stored]])

    @property
    def reversible_generator(self) -> Generator | None:
        """That of the run, if it is in detailed balance. The file holds no other."""
        if self.attrs.get("equation") == "reversible":
            links = (*self["chain/cells"], *self["chain/rates"])
            return Generator.without_faces(self.sampled_domain.space).with_links([links])
        return self.sampled_domain.generator if self.attrs.get("equation") == "gradient" else None


def domain_datasets(domain: Domain) -> dict[str, Array]:
    """The cells and walls, as `Record.sampled_domain` reads them back."""
    space = domain.space
    datasets = space_datasets(space) | {name: np.arange(float(space.ndim)) for name in ("axis", "axis2")}
    datasets["volume"] = domain.stored_volumes()
    faces, openings = domain.named_barriers()
    return datasets | ({"grid/faces": faces, "grid/openings": openings} if len(faces) else {})


def generator_datasets(generator: Generator) -> dict[str, Array]:
    """As `Record.reversible_generator` reads them back."""
    links = generator.open_faces
    rates = np.array([generator.forward[links], generator.backward[links]])
    return {"chain/cells": np.array([cells[links] for cells in generator.faces], np.int64), "chain/rates": rates}
