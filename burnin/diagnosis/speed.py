"""Speeds against peers in the same run, and against the platform's loose floors."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median, median_high

from burnin.diagnosis.blame import Pair, blame
from burnin.diagnosis.domain import Domain
from burnin.model.base import FAIL, INFO, WARN, Action, Severity
from burnin.model.finding import Finding
from burnin.model.part import Part


@dataclass(frozen=True)
class Speed:
    code: str
    measurements: tuple[str, ...]
    unit: str
    floor: str  # in the platform's floors
    limit: str  # the stem of its _warn and _fail limits


_SPEEDS = {
    "hbm-bandwidth": Speed(
        "hbm-slow", ("read_bandwidth", "write_bandwidth", "copy_bandwidth"), "GB/s", "hbm", "bandwidth"
    ),
    "host-link": Speed(
        "host-link-slow", ("to_host_bandwidth", "to_device_bandwidth"), "GB/s", "host_link", "host_link"
    ),
    "compute": Speed("compute-slow", ("gemm",), "TFLOP/s", "gemm", "gemm"),
}


def judge_speed(domain: Domain) -> Iterator[Finding]:
    for check in _SPEEDS:
        yield from slow_gpus(domain, check)
    yield from _slow_transfers(domain)
    yield from _slow_all_reduce(domain)


def _severity(domain: Domain, stem: str, loss: float) -> Severity | None:
    if loss >= getattr(domain.limits, f"{stem}_fail"):
        return FAIL
    return WARN if loss >= getattr(domain.limits, f"{stem}_warn") else None


def slow_gpus(domain: Domain, check: str) -> Iterator[Finding]:
    speed = _SPEEDS[check]
    # Only like is compared with like. A power brake has its own finding, and voids the floor.
    groups: dict[tuple[str | None, bool], list[Part]] = defaultdict(list)
    for gpu in domain.gpus:
        groups[gpu.first.identity.name, gpu.braked].append(gpu.part)
    for name in speed.measurements:
        measured = domain.values(check, name)
        for (_, braked), parts in groups.items():
            values = {part: measured[part] for part in parts if part in measured}
            floor = None if braked else getattr(domain.platform.floors, speed.floor)
            for part in values:
                if finding := _slow_gpu(domain, check, name, part, values, floor):
                    yield finding


def _slow_gpu(
    domain: Domain, check: str, name: str, part: Part, values: dict[Part, float], floor: float | None
) -> Finding | None:
    speed, value = _SPEEDS[check], values[part]
    others = [other for other in values if other is not part]
    said = f"Its {name.replace('_', ' ').replace('gemm', 'GEMM speed')} is {value:,.0f} {speed.unit}"
    if floor and value < floor:
        evidence = {name: value} | domain.expected(f"floors.{speed.floor}", floor)
        return Finding(
            FAIL, speed.code, part, Action.SERVICE, f"{said}; the floor is {floor:,.0f}.", evidence, check
        )
    if not others:
        return None
    usual = median_high(found for other, found in values.items() if other is not part)
    loss = 1 - value / usual
    if not (severity := _severity(domain, speed.limit, loss)):
        return None
    evidence = {name: value, "peers": usual, "loss": loss} | domain.limit(f"{speed.limit}_{severity}")
    if len(others) == 1:
        message = (
            f"{said}, {loss:.1%} under that of {others[0]}. Two GPUs are too few to be sure which is off."
        )
        return Finding(severity, speed.code, part, Action.RETEST, message, evidence, check, others)
    action = Action.SERVICE if severity is FAIL else Action.WATCH
    message = f"{said}, {loss:.1%} under its peers' {usual:,.0f}."
    return Finding(severity, speed.code, part, action, message, evidence, check)


def slow_pairs(domain: Domain) -> dict[Pair, float]:
    """Each pair's loss against the usual rate, where it is enough to warn."""
    by_method: dict[str, list[tuple[Part, Part, float]]] = defaultdict(list)
    for check in domain.checks("nvlink"):
        for (receiver, sender, method), rate in check.rates.items():
            by_method[method].append((receiver, sender, rate))
    losses: dict[Pair, float] = {}
    for rates in by_method.values():
        received: dict[Part, list[float]] = defaultdict(list)
        for receiver, _, rate in rates:
            received[receiver].append(rate)
        # A GPU's upper quartile shows what it can do, however many of its partners are slow.
        usual = median_high(sorted(found)[len(found) * 3 // 4] for found in received.values())
        for receiver, sender, rate in rates:
            if (loss := 1 - rate / usual) >= domain.limits.bandwidth_warn:
                losses[receiver, sender] = max(loss, losses.get((receiver, sender), 0))
    return losses


def _slow_transfers(domain: Domain) -> Iterator[Finding]:
    tested, losses = domain.values("nvlink", "peers"), slow_pairs(domain)
    for found in blame(domain, losses, len(tested)):
        loss = median(losses[pair] for pair in found.pairs)
        severity = _severity(domain, "bandwidth", loss) or WARN
        message = f"NVLink transfers {found.where} ran {loss:.1%} under the usual rate."
        evidence = {"loss": loss} | domain.limit(f"bandwidth_{severity}")
        action = found.action if severity is FAIL else Action.WATCH
        yield Finding(severity, "nvlink-slow", found.part, action, message, evidence, "nvlink", found.others)
    floor = domain.platform.floors.peer
    for part, rate in domain.values("nvlink", "copy_engine_bandwidth").items():
        if floor and rate < floor and not any(part in pair for pair in losses):
            message = f"It receives {rate:,.0f} GB/s over NVLink; the floor is {floor:,.0f}."
            evidence = {"copy_engine_bandwidth": rate} | domain.expected("floors.peer", floor)
            yield Finding(FAIL, "nvlink-slow", part, Action.SERVICE, message, evidence, "nvlink")
    if len(domain.gpus) == 1 and domain.values("compute", "gemm"):
        message = "With one GPU there are no peers to compare its speed with, or to load its links."
        yield Finding(INFO, "no-peers", domain.part, Action.NONE, message, check="compute")


def _slow_all_reduce(domain: Domain) -> Iterator[Finding]:
    platform, rates = domain.platform, domain.values("all-reduce", "bus_bandwidth")
    floor, whole = platform.floors.all_reduce, (platform.gpu.per_node or 0) * (platform.domain.nodes or 1)
    # The floor is for a whole domain or its slice; fewer GPUs run slower by design.
    if (
        floor
        and rates
        and len(rates) >= (platform.domain.slice or whole)
        and (rate := min(rates.values())) < floor
    ):
        message = f"All-reduce reached {rate:,.0f} GB/s of bus bandwidth; the floor is {floor:,.0f}."
        evidence = {"bus_bandwidth": rate} | domain.expected("floors.all_reduce", floor)
        yield Finding(
            FAIL, "all-reduce-slow", domain.part, Action.RETEST, message, evidence, "all-reduce", [*rates]
        )
