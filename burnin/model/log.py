"""Hardware events from the kernel log and from NVML."""

from datetime import datetime
from typing import Literal

from burnin.model.base import Model


class LogEvent(Model):
    """One event, or `count` repeats of it. `line`, `time` and `uptime` are those of the first."""

    source: Literal["xid", "sxid", "fell-off-bus", "init-failed", "edac", "ghes"]
    line: str
    count: int = 1
    code: int | None = None
    pci: str | None = None
    uuid: str | None = None
    link: int | None = None
    fatal: bool | None = None
    pid: int | None = None
    time: datetime | None = None
    uptime: float | None = None
