"""How many processor cores this process may use."""

import math
import os
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Those of its affinity mask, or fewer if a container's or a job's quota allows fewer."""
    has_mask = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    return max(1, math.floor(min([cores, *_quotas(root)])))


def _quotas(root: Path) -> list[float]:
    """In cores, of this process's control group and of those above it, in both cgroup versions."""
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        top = root / "sys/fs/cgroup" / controllers
        for folder in (top / part.relative_to("/") for part in (Path(group), *Path(group).parents)):
            names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            numbers = " ".join(_text(folder / name) for name in names).split()
            if len(numbers) == 2 and numbers[0].isdecimal():  # No limit is `max` or -1.
                quotas.append(int(numbers[0]) / int(numbers[1]))
    return quotas


def _text(file: Path) -> str:
    return file.read_text() if os.access(file, os.R_OK) else ""
