"""What to run, for how long, and the limits to judge by. profiles/defaults.toml explains each key."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from burnin.model.config import SHIPPED, Amount, Count, Duration, Positive, Rate, Settings, Share, load
from burnin.model.patterns import Pattern

CheckName = Literal[
    "inventory",
    "health",
    "host-memory",
    "hbm-memory",
    "hbm-bandwidth",
    "host-link",
    "compute",
    "nvlink",
    "all-reduce",
    "combined",
    "power-swing",
]
CHECK_NAMES: tuple[CheckName, ...] = get_args(CheckName)
PROFILES = {name: SHIPPED / f"{name}.toml" for name in ("health", "quick", "sweep", "qualify")}


class MemorySettings(Settings):
    size: Amount
    patterns: Annotated[list[Pattern], Field(min_length=1)]
    dwell: Duration


class TransferSettings(Settings):
    size: Amount


class ComputeSettings(Settings):
    order: Annotated[int, Field(ge=16, le=32768, multiple_of=16)]


class SwingSettings(Settings):
    period: Annotated[Duration, Field(ge=0.5)]
    depth: Annotated[float, Field(gt=0, le=1)]
    ramp: Share


class ScrubSettings(Settings):
    host_size: Amount
    hbm_size: Amount
    chunk: Amount
    rate: Rate
    dwell: Duration
    retests: Annotated[int, Field(ge=2)]
    max_offline_pages: Count


class Limits(Settings):
    effective_ber: Positive
    link_evidence: Share
    raw_ber_factor: Positive
    raw_ber_floor: Positive
    fec_tail: Annotated[int, Field(ge=1, le=15)]
    nvlink_accounted: Share
    bandwidth_warn: Share
    bandwidth_fail: Share
    host_link_warn: Share
    host_link_fail: Share
    gemm_warn: Share
    gemm_fail: Share
    hbm_corrected: Count
    host_corrected: Count
    allocated: Share
    memory_temperature: Positive
    pcie_replays_per_minute: Count
    retired_pages: Count
    xid_age: Duration


class Profile(Settings):
    name: str
    checks: Annotated[list[CheckName], Field(min_length=1)]
    needs_platform: bool
    duration: Annotated[Duration, Field(gt=0)]
    timeout: Annotated[Duration, Field(gt=0)]
    startup: Duration
    settle: Duration
    shares: dict[CheckName, Positive]
    host_memory: MemorySettings
    hbm_memory: MemorySettings
    hbm_bandwidth: TransferSettings
    host_link: TransferSettings
    nvlink: TransferSettings
    all_reduce: TransferSettings
    compute: ComputeSettings
    power_swing: SwingSettings
    scrub: ScrubSettings
    limits: Limits


def load_profile(choice: str = "quick") -> Profile:
    return load(Profile, choice, PROFILES, base=SHIPPED / "defaults.toml")
