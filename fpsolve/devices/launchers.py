"""Which of several processes this one is: as the command line says, or as Slurm or Open MPI do."""

import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from fpsolve.errors import InputError

MAX_PROCESSES = 100_000
_FIRST_PORT, _PORTS = 20_000, 10_000  # below those that Linux hands out by itself


class Launch(NamedTuple):
    """`local_device` is this process's GPU, where several processes on one machine see the same ones."""

    host: str
    port: int
    processes: int
    process_id: int
    local_device: int | None = None

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class _Job(NamedTuple):
    name: str = ""
    processes: int | None = None
    process_id: int | None = None
    first_host: str = ""
    local_id: int | None = None  # if a machine has several of them


def find_launch(
    coordinator: str | None, processes: int | None, process_id: int | None, environment: Mapping[str, str]
) -> Launch | None:
    """None for a process that works alone. What is given overrides what is found."""
    job = _launcher_job(environment)
    if (processes, process_id, coordinator) == (None, None, None) and (job.processes or 1) == 1:
        return None
    processes = job.processes if processes is None else processes
    process_id = job.process_id if process_id is None else process_id
    if processes is None or process_id is None:
        raise InputError("outside Slurm and Open MPI, give --coordinator, --processes and --process-id together")
    if not 1 <= processes <= MAX_PROCESSES:
        raise InputError(f"must be from 1 to {MAX_PROCESSES:,}, not {processes}", "--processes")
    if not 0 <= process_id < processes:
        raise InputError(f"must be from 0 to {processes - 1}, not {process_id}", "--process-id")
    if coordinator is not None:
        host, port = _host_and_port(coordinator)
    elif job.first_host:
        host, port = job.first_host, _FIRST_PORT + zlib.crc32(job.name.encode()) % _PORTS
    else:
        raise InputError("this is required: give HOST:PORT, where HOST is the machine of process 0", "--coordinator")
    return Launch(host, port, processes, process_id, _own_device(job.local_id, environment))


def _own_device(local_id: int | None, environment: Mapping[str, str]) -> int | None:
    """A process may see fewer GPUs than its machine has processes, as under --gpus-per-task."""
    visible = environment.get("CUDA_VISIBLE_DEVICES", environment.get("ROCR_VISIBLE_DEVICES"))
    if local_id is None or visible is None:
        return local_id
    return local_id % len(visible.split(",")) if "," in visible else None


def _host_and_port(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([\w.-]+)):([0-9]{1,5})", address, re.ASCII)
    if not (found and 0 < int(found[3]) < 1 << 16):
        raise InputError(f"must be HOST:PORT, as in node01:29500, not {address!r}", "--coordinator")
    return found[1] or found[2], int(found[3])


def _launcher_job(environment: Mapping[str, str]) -> _Job:
    """Open MPI comes first, since `mpirun` may run within a Slurm job. A batch script itself is in no step."""

    def number(name: str) -> int | None:
        return int(text) if (text := environment.get(name, "")).isdecimal() else None

    if count := number("OMPI_COMM_WORLD_SIZE"):
        here = number("OMPI_COMM_WORLD_LOCAL_SIZE") or 1
        launcher = re.search(r"tcp://([^,:]+)", environment.get("OMPI_MCA_orte_hnp_uri", ""))  # version 4 tells it
        host = "127.0.0.1" if here == count else launcher[1] if launcher else ""
        local_id = number("OMPI_COMM_WORLD_LOCAL_RANK") if here > 1 else None
        name = environment.get("PMIX_NAMESPACE", environment.get("OMPI_MCA_ess_base_jobid", ""))
        return _Job(name, count, number("OMPI_COMM_WORLD_RANK"), host, local_id)
    if count := number("SLURM_STEP_NUM_TASKS"):
        nodes = number("SLURM_STEP_NUM_NODES") or count
        # The first of a list such as gpu[03-05,09]-ib,cpu1.
        hosts = re.sub(r"\[(\d+)[^\]]*\]", r"\1", environment.get("SLURM_STEP_NODELIST", ""))
        name = f"{environment.get('SLURM_JOB_ID')}.{environment.get('SLURM_STEP_ID')}"
        host = "127.0.0.1" if nodes == 1 else hosts.partition(",")[0]
        return _Job(name, count, number("SLURM_PROCID"), host, number("SLURM_LOCALID") if count > nodes else None)
    return _Job()
