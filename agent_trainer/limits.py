"""The limits that a container or a cluster's job sets on this process, through control groups."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The number of cores in this process's affinity mask, or its CPU quota if that is lower."""
    has_mask = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    return max(1, math.floor(min([cores, *_quotas(root)])))


def memory_left(root: Path = Path("/")) -> float:
    """The bytes left under the tightest memory limit. Cached files count as free memory."""
    left = math.inf
    for folder in _groups(root):
        limit = (_text(folder / "memory.max") + _text(folder / "memory.limit_in_bytes")).strip()
        used = re.search(r"^(?:anon|total_rss) (\d+)", _text(folder / "memory.stat"), re.M)
        if limit.isdecimal() and used:
            left = min(left, int(limit) - int(used[1]))
    return left


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quota, in cores, of each control group that sets one."""
    for folder in _groups(root):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        numbers = " ".join(_text(folder / name) for name in names).split()
        if len(numbers) == 2 and numbers[0].isdecimal():  # No limit is `max` or -1.
            yield int(numbers[0]) / int(numbers[1])


def _groups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups and their ancestors, for cgroup v1 and v2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for part in (Path(group), *Path(group).parents):
            yield root / "sys/fs/cgroup" / controllers / part.relative_to("/")


def _text(file: Path) -> str:
    return file.read_text() if os.access(file, os.R_OK) else ""
