"""Features thinner than a cell: how they are found, and what they do to the flux or the error.

Code outside this package imports only from here.

- Into the answer: `with_barriers` and `upscaled_flux` for the flux, and `CellMeans` for sources, sinks and boundaries.
- Into the error: `subgrid_error` for all that those leave, `staircase_error` for walls that cut cells, and
  `sticking_error` for mass that cannot slide along them.
"""

from fpsolve.subgrid.barriers import potential_between_centres, with_barriers
from fpsolve.subgrid.error import subgrid_error
from fpsolve.subgrid.means import CellMeans
from fpsolve.subgrid.slanted_walls import beside_slanted_walls, sticking_error
from fpsolve.subgrid.staircase import barrier_shift_error, cells_cut_by_walls, staircase_error
from fpsolve.subgrid.upscaling import faces_to_upscale, upscaled_flux

__all__ = [
    "CellMeans",
    "barrier_shift_error",
    "beside_slanted_walls",
    "cells_cut_by_walls",
    "faces_to_upscale",
    "potential_between_centres",
    "staircase_error",
    "sticking_error",
    "subgrid_error",
    "upscaled_flux",
    "with_barriers",
]
