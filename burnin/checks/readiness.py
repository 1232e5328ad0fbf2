"""For `burnin doctor`: try what each kind of check needs, on a tiny scale."""

from collections.abc import Iterator
from contextlib import closing

from burnin.checks.common import gpu_of
from burnin.checks.memory import allocate
from burnin.model.finding import Measurement
from burnin.model.machine import Machine
from burnin.model.part import Part
from burnin.model.patterns import Step, random_fill
from burnin.model.units import MIB


def try_host_memory(machine: Machine, part: Part) -> Iterator[Measurement]:
    memory = machine.host_memory(None)
    yield Measurement(part=part, name="free", value=memory.free(), unit="B")
    with closing(allocate(memory, MIB)) as region:
        region.run(Step("random", None, random_fill(0)))
        if (physical := region.physical(0)) is not None:
            yield Measurement(part=part, name="physical", value=physical, unit="B")


def try_gpu(machine: Machine, part: Part) -> Iterator[Measurement]:
    yield Measurement(part=part, name="free", value=gpu_of(machine, part).free(), unit="B")
