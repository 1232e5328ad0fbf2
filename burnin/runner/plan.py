"""From what the user asked for to what will be run."""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from burnin.model.errors import InputError
from burnin.model.platform import Platform, load_platform
from burnin.model.profile import CHECK_NAMES, Profile, load_profile
from burnin.model.units import Size

if TYPE_CHECKING:
    from burnin.sim.node import SimulatedNode

UNLOADED = ("inventory", "health")
# Virtual workers answer in milliseconds.
SIMULATED_TIMEOUT = 5.0
SIMULATED_PASSES = 120


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `burnin run`. Durations are seconds; `host_memory` is a size such as "2GiB"."""

    profile: str = "quick"
    platform: str | None = None
    checks: Sequence[str] = ()
    gpus: Sequence[str | int] = ()
    duration: float | None = None
    timeout: float | None = None
    host_memory: str | None = None
    threads: int | None = None
    seed: int | None = None
    allow_power_swing: bool = False
    simulate: str | None = None
    inject: Sequence[str] = ()

    def flags(self) -> list[str]:
        words = []
        for name, value in vars(self).items():
            flag = "--" + {"checks": "check", "gpus": "gpu"}.get(name, name).replace("_", "-")
            if value is True:
                words.append(flag)
            elif name in ("duration", "timeout") and value:
                words += [flag, f"{value:.3f}".rstrip("0").rstrip(".") + "s"]
            elif isinstance(value, list | tuple):
                words += [word for item in value for word in (flag, str(item))]
            elif value is not None and value is not False:
                words += [flag, str(value)]
        return words


@dataclass(frozen=True)
class Scrub:
    rate: float | None = None
    offline_pages: bool = False


@dataclass(frozen=True)
class Plan:
    options: Options
    profile: Profile
    platform: Platform
    checks: Sequence[str]
    seed: int
    kind: Literal["node", "rack", "scrub"] = "node"
    scrub: Scrub = field(default_factory=Scrub)
    rack: str | None = None
    where: Sequence[str] = ()  # the flags that chose a rack's nodes
    sweep: str | None = None
    swing_phase: float | None = None  # the share of a period, on the wall clock, at which load rises

    @property
    def loads(self) -> bool:
        return any(name not in UNLOADED for name in self.checks)

    @property
    def command(self) -> str:
        words = ["burnin", {"node": "run"}.get(self.kind, self.kind), *self.where]
        words += ["--rate", f"{self.scrub.rate:.0f}B/s"] if self.scrub.rate else []
        return shlex.join([*words, *replace(self.options, seed=self.seed).flags()])

    def simulated_nodes(self, names: Sequence[str] | None = None) -> list["SimulatedNode"]:
        """A whole domain by default. Nodes past a domain's size belong to the next one."""
        from burnin.sim.faults import parse_fault
        from burnin.sim.node import SimulatedNode

        platform = simulated_platform(self.options)
        size = platform.domain.nodes or 1
        names = names or [f"node{number:02}" for number in range(size)]
        faults = [parse_fault(text, platform, names) for text in self.options.inject]
        return [
            SimulatedNode(
                name=name,
                platform=platform,
                domain=names[number - number % size],
                position=number % size,
                faults=faults,
                seed=self.seed,
                tick=self.profile.duration / SIMULATED_PASSES,
            )
            for number, name in enumerate(names)
        ]


def simulated_platform(options: Options) -> Platform:
    platform = load_platform(options.simulate or "generic")
    if not platform.gpu.per_node:
        raise InputError(
            f"--simulate needs a platform with GPUs, such as gb300-nvl72; {platform.name} has none"
        )
    return platform


def make_plan(options: Options) -> Plan:
    profile, platform = (
        load_profile(options.profile),
        load_platform(options.platform or options.simulate or "generic"),
    )
    if options.simulate:
        simulated_platform(options)
    elif options.inject:
        raise InputError("--inject works only with --simulate")
    if profile.needs_platform and not platform.gpu.per_node:
        raise InputError(f"profile {profile.name} needs a --platform, so that a missing part cannot pass")
    if unknown := [name for name in options.checks if name not in CHECK_NAMES]:
        raise InputError(f"unknown check {unknown[0]!r}; the checks are {', '.join(CHECK_NAMES)}")
    chosen = {*(options.checks or profile.checks)}
    if options.allow_power_swing and not options.checks:
        chosen.add("power-swing")
    if "power-swing" in chosen and not options.allow_power_swing:
        if options.checks:
            raise InputError("power-swing strains the site's power supply, so it needs --allow-power-swing")
        chosen.remove("power-swing")
    seed = options.seed if options.seed is not None else 0 if options.simulate else secrets.randbits(32)
    return Plan(
        options, _adjusted(profile, options), platform, [name for name in CHECK_NAMES if name in chosen], seed
    )


def _adjusted(profile: Profile, options: Options) -> Profile:
    if any(
        value is not None and value <= 0 for value in (options.duration, options.timeout, options.threads)
    ):
        raise InputError("duration, timeout and threads must be above zero")
    timeout = options.timeout or (SIMULATED_TIMEOUT if options.simulate else profile.timeout)
    changes: dict[str, object] = {
        "duration": options.duration or profile.duration,
        "timeout": timeout,
        "startup": timeout if options.simulate else max(timeout, profile.startup),
    }
    if options.host_memory:
        try:
            size = Size.parse(options.host_memory)
        except ValueError as error:
            raise InputError(f"--host-memory: {error}") from None
        changes["host_memory"] = profile.host_memory.model_copy(update={"size": size})
        changes["scrub"] = profile.scrub.model_copy(update={"host_size": size})
    return profile.model_copy(update=changes)
