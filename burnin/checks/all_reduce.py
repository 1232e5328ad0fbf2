"""all-reduce: NCCL sums with known answers, and their bus bandwidth."""

from collections.abc import Iterator
from contextlib import closing
from statistics import median

from burnin.checks.common import gpu_of, wrong_data
from burnin.model.finding import Measurement
from burnin.model.machine import Machine
from burnin.model.part import Part
from burnin.model.patterns import derive
from burnin.model.readings import Corruption, Group
from burnin.model.units import GB


def new_group(machine: Machine, part: Part) -> Iterator[Group]:
    yield Group(id=gpu_of(machine, part).collective_id().hex())


def all_reduce(
    machine: Machine, part: Part, group: Group, rank: int, ranks: int, size: int, repeats: int, seed: int
) -> Iterator[Measurement | Corruption]:
    """Every rank must make the same number of calls, so the count is given and not timed."""
    times = []
    with closing(gpu_of(machine, part).collective(bytes.fromhex(group.id), rank, ranks, size)) as collective:
        for repeat in range(repeats):
            outcome = collective.all_reduce(derive(seed, repeat))
            yield from wrong_data(part, "all-reduce", outcome)
            times.append(outcome.seconds)
            machine.clock.now()
    # The factor of nccl-tests: each byte crosses the bus 2(n - 1)/n times.
    bus = collective.size / median(times) / GB * 2 * (ranks - 1) / ranks
    yield Measurement(part=part, name="bus_bandwidth", value=bus, unit="GB/s")
    yield Measurement(part=part, name="peers", value=ranks - 1, unit="count")
