"""The JAX engine on the coupled wells: whole warm runs, with their error estimate.

`python benchmarks/devices.py gpu peer` takes the figures for a GPU, on whatever devices JAX has. `small` does the same
at sizes that suit a processor, and `processes` sets two processes against one, with a core each. `model`
forecasts the gain from many GPUs.
"""

import os
import socket
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
from timing import duration, header, in_own_process, once, peak_memory, print_tables, row, side_by_side
from wells import MARGINALS_ONLY, coupled_wells

import fpsolve as fp
from fpsolve.devices.launchers import Launch
from fpsolve.runtime.arrays import Array

FOR_GPU, FOR_PROCESSOR = ((3, 256), (2, 1024), (6, 24)), ((3, 128), (2, 512), (6, 14))
HESSIAN = np.array([[2.4, -0.8], [-0.8, 1.8]])  # of the wells on two axes


def _wells(axes: int, cells: int) -> dict[str, Any]:
    return coupled_wells(axes, cells, **({"output": MARGINALS_ONLY} if axes > 4 else {}))


def _first_and_warm(axes: int, cells: int) -> tuple[str, float, float, float]:
    """The devices, the two times, and the peak bytes on the devices, which a processor does not count."""
    import jax

    first, warm = (once(lambda: fp.run(_wells(axes, cells), engine="jax"))[1] for _ in range(2))
    peak = sum((each.memory_stats() or {}).get("peak_bytes_in_use", 0) for each in jax.devices())
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}", first, warm, peak


def whole_runs(problems: tuple[tuple[int, int], ...]) -> None:
    header("Cells", "Devices", "First run", "Warm", "Bytes a cell")
    for axes, cells in problems:
        devices, first, warm, peak = in_own_process(_first_and_warm, axes, cells)
        row([f"{cells}^{axes}", devices, duration(first), duration(warm), f"{peak / cells**axes:.0f}" if peak else ""])


def _worst_error(frames: Array) -> float:
    """In L1, against the Gaussian that solves the wells on two axes."""
    cells, case = frames.shape[1], coupled_wells(2, 1)
    x, steady = (np.arange(cells) + 0.5) * 10 / cells - 5, case["equation"]["temperature"] * np.linalg.inv(HESSIAN)
    errors = []
    for t, density in zip(np.linspace(0, case["time"]["end"], len(frames)), frames, strict=True):
        decay = scipy.linalg.expm(-t * HESSIAN)
        covariance = steady + decay @ (np.eye(2) / 4 - steady) @ decay
        offsets = np.stack(np.meshgrid(x, x, indexing="ij"), axis=-1) - decay @ case["initial"]["gaussian"]["mean"]
        exact = np.exp(-np.vecdot(offsets @ np.linalg.inv(covariance), offsets) / 2)
        errors.append(np.abs(density - exact / (2 * np.pi * np.linalg.det(covariance) ** 0.5)).sum() * 100 / cells**2)
    return max(errors)


def py_pde(cells: int) -> Callable[[], Array]:
    """Euler steps at the stability limit, by its JAX back end in float64."""
    import jax
    import pde

    jax.config.update("jax_enable_x64", True)
    pde.config["backend.jax.dtype_downcasting"] = False
    pde.config["backend.jax.device"] = jax.default_backend()
    grid, temperature = pde.CartesianGrid([(-5, 5)] * 2, cells), 0.6
    force = pde.VectorField.from_expression(grid, ["2.4*x - 0.8*y", "1.8*y - 0.8*x"])
    rate = f"{temperature} * laplace(p) + dot(force, gradient(p)) + {np.trace(HESSIAN)} * p"
    equation = pde.PDE({"p": rate}, bc={"value": 0}, consts={"force": force})  # no mass comes near the walls
    start = pde.ScalarField.from_expression(grid, "exp(-2*((x - 0.5)**2 + (y + 1)**2)) * 2 / pi")
    step = 0.1 / np.ceil(0.1 * 4 * temperature * (cells / 10) ** 2 / 0.95)
    stepper: Any = pde.solvers.EulerSolver(equation, backend="jax").make_stepper(start, step)

    def run() -> Array:
        field, frames = start.copy(), [start.data]
        for frame in range(20):
            stepper(field, frame / 10, (frame + 1) / 10)
            frames.append(np.array(field.data))
        return np.array(frames)

    return run


def peer(cells: int) -> None:
    """py-pde gets the cells that give it our error, by the second order of its scheme."""
    error = _worst_error(fp.run(_wells(2, cells), engine="jax").density)
    equal = round(128 * (_worst_error(py_pde(128)()) / error) ** 0.5)
    theirs = py_pde(equal)
    their_error = _worst_error(theirs())
    ours, slower = side_by_side(lambda: fp.run(_wells(2, cells), engine="jax"), theirs)
    header("", "Cells", "L1 error", "Warm")
    row(["fpsolve", f"{cells}²", f"{error:.1e}", duration(ours)])
    row(["py-pde", f"{equal}²", f"{their_error:.1e}", f"{duration(slower)}, {slower / ours:.1f}×"])


def _one_of_several(launch: Launch, path: Path) -> tuple[float, float, float]:
    """On a core of its own: the warm seconds, the peak memory, and that of a run on few cells."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[launch.process_id]])
    from fpsolve.devices.processes import join

    join(launch)
    fp.run(_wells(3, 32), engine="jax", output=path.with_stem("few"))
    idle = peak_memory()
    fp.run(_wells(3, 192) | {"time": {"end": 0.01, "frames": 5}}, engine="jax", output=path.with_stem("brief"))
    return once(lambda: fp.run(_wells(3, 192), engine="jax", output=path))[1], peak_memory(), idle


def processes() -> None:
    header("Processes", "Warm", "Memory each", "Less that of JAX and its compiler")
    for count in (1, 2):
        with socket.create_server(("127.0.0.1", 0)) as free:
            launches = [Launch("127.0.0.1", free.getsockname()[1], count, k) for k in range(count)]
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(count) as pool:
            found = pool.map(partial(in_own_process, _one_of_several), launches, [Path(folder, "wells.h5")] * count)
            seconds, memory, idle = np.max(list(found), axis=0)
        row([str(count), duration(seconds), f"{memory / 1e9:.2f} GB", f"{(memory - idle) / 1e9:.2f} GB"])


def model() -> None:
    """No measurement: the time of one term of the series, from the bytes that it moves and these speeds."""
    from fpsolve.devices.layout import block_counts

    memory, within_node, between_nodes, latency = 3e12, 4e11, 5e10, 2e-5  # bytes a second, and seconds

    def seconds(shape: tuple[int, ...], gpus: int) -> float:
        counts = np.array(block_counts(shape, gpus))
        block = np.ceil(shape / counts)
        layers = np.minimum(counts - 1, 2)  # that a block sends along each axis
        sent = 8 * layers @ (block.prod() / block)
        return (
            64 * block.prod() / memory + sent / (within_node if gpus <= 8 else between_nodes) + latency * layers.sum()
        )

    header("Cells", *(f"{gpus} GPUs" for gpus in (2, 8, 16, 64)))
    for cells, axes in ((256, 3), (1024, 3), (24, 6), (32, 6)):
        shape = (cells,) * axes
        row([f"{cells}^{axes}", *(f"{seconds(shape, 1) / seconds(shape, gpus):.1f}×" for gpus in (2, 8, 16, 64))])


if __name__ == "__main__":
    import jax

    has_gpu = in_own_process(jax.default_backend) != "cpu"
    tables = {"peer": lambda: peer(1024 if has_gpu else 128), "processes": processes, "model": model}
    sized = {"gpu": lambda: whole_runs(FOR_GPU), "small": lambda: whole_runs(FOR_PROCESSOR)}
    print_tables((sized if sys.argv[1:] or has_gpu else {"small": sized["small"]}) | tables)
