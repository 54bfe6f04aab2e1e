"""The CPU time that Linux's control groups allow this process, as in a container."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

__all__ = ["cpu_quota"]


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Give the tightest quota of this process's group and its ancestors, rounded up to cores."""
    quotas = []
    for folder in _groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
            with suppress(OSError, ValueError):  # No limit is written as `max`, or as -1.
                text = " ".join((folder / name).read_text() for name in names)
                allowed, period = map(int, text.split())
                if allowed > 0 and period > 0:
                    quotas.append(math.ceil(allowed / period))
    return min(quotas, default=None)


def _groups(root: Path) -> Iterator[Path]:
    """Give the folders that may hold a quota.

    A container may see its own group at the mount point, yet be told its path on the host. Then
    only the last of the ancestors exists.
    """
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                for each in (group, *group.parents):
                    yield root / "sys/fs/cgroup" / ("cpu" if controllers else "") / each
