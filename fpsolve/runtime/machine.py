"""The memory and the cores that a run may use."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from fpsolve.errors import InputError

# A line of mountinfo: the group that is mounted, where, the file system's type, and its options. See proc(5).
_CGROUP_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", re.MULTILINE)


class ControlGroups:
    """The limits that Linux's cgroups, of version 1 or 2, set on this process. Other systems have none.

    Slurm, systemd and containers nest their groups, and the limit of each ancestor binds too.
    `root` is the folder that holds /proc and /sys.
    """

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._memory_groups = list(self._groups("memory"))

    def free_memory(self) -> float:
        """The least room in any group. File cache counts as room, since the kernel drops it before it kills."""
        room = math.inf
        for group in self._memory_groups:
            counts = dict(line.partition(" ")[::2] for line in _text(group / "memory.stat").splitlines())
            if hard_limit := _text(group / "memory.limit_in_bytes"):  # version 1, whose totals include the groups below
                limits = [hard_limit, counts.get("hierarchical_memory_limit", "")]
                usage, reclaimable = "memory.usage_in_bytes", ["total_active_file", "total_inactive_file"]
            else:  # past memory.high a process is not killed, but throttled almost to a halt
                limits = [_text(group / "memory.max"), _text(group / "memory.high")]
                usage, reclaimable = "memory.current", ["active_file", "inactive_file", "slab_reclaimable"]
            used = _number(_text(group / usage), 0) - sum(_number(counts.get(name, ""), 0) for name in reclaimable)
            room = min(room, *(_number(limit, math.inf) - max(used, 0) for limit in limits))
        return max(room, 0)

    def cpu_quota(self) -> float:
        """The least number of cores' worth of time that any group allows."""
        cores = math.inf
        for group in self._groups("cpu"):
            quota, _, period = _text(group / "cpu.max").partition(" ")
            if not quota:  # version 1
                quota, period = _text(group / "cpu.cfs_quota_us"), _text(group / "cpu.cfs_period_us")
            cores = min(cores, _number(quota, math.inf) / _number(period, 100_000))
        return cores

    def _groups(self, controller: str) -> Iterator[Path]:
        """The folders of this process's group and of its ancestors, as far up as they are mounted."""
        own: dict[str, PurePosixPath] = {}  # by controller; version 2 has one hierarchy, whose name is empty
        for line in _text(self._root / "proc/self/cgroup").splitlines():
            _, names, path = line.split(":", 2)
            own |= dict.fromkeys(names.split(","), PurePosixPath(path))
        for *places, kind, options in _CGROUP_MOUNT.findall(_text(self._root / "proc/self/mountinfo")):
            if kind == "cgroup" and controller not in options.split(","):
                continue
            top, mount_point = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), place) for place in places)
            group = own.get(controller if kind == "cgroup" else "")
            if group and group.is_relative_to(top) and ".." not in (below := group.relative_to(top)).parts:
                yield from (self._root / mount_point.lstrip("/") / level for level in (below, *below.parents))


def _text(path: Path) -> str:
    """Empty if the system has no such file, or hides it."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _number(text: str, otherwise: float) -> float:
    """The kernel writes "max" or -1 where there is no limit."""
    return int(text) if text.isdecimal() else otherwise


def usable_cores(groups: ControlGroups) -> int:
    """The least that the process's affinity, its CPU quota and FPSOLVE_THREADS allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = _number(os.environ.get("FPSOLVE_THREADS", ""), math.inf)
    return max(math.ceil(min(cores, groups.cpu_quota(), asked)), 1)


_GROUPS = ControlGroups()
CORES = usable_cores(_GROUPS)


def free_memory() -> float:
    """Bytes that this process can still take, under the machine's, its cgroups' and the shell's limits."""
    process = psutil.Process()
    room = [psutil.virtual_memory().available, _GROUPS.free_memory()]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(limit - process.memory_info().vms)
    return float(min(room))


def fits_in_memory(size: float) -> bool:
    return size < 5e7 or size < free_memory()


def require_memory(size: float, what: str, key: str) -> None:
    if not fits_in_memory(size):
        raise InputError(f"{what} need about {size / 1e9:.3g} GB of memory; {free_memory() / 1e9:.3g} GB is free", key)
