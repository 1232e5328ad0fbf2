"""compute: sustained tensor-core products against a known answer."""

from collections.abc import Iterator
from contextlib import closing
from statistics import median

from burnin.checks.common import batches, gpu_of, monitor_of, wrong_data
from burnin.model.finding import Measurement
from burnin.model.machine import Machine
from burnin.model.part import Part
from burnin.model.profile import ComputeSettings
from burnin.model.readings import Corruption

TERA = 1e12


def compute(
    machine: Machine, part: Part, settings: ComputeSettings, seconds: float, seed: int
) -> Iterator[Measurement | Corruption]:
    monitor, rates, watts = monitor_of(machine, part), [], []
    with closing(gpu_of(machine, part).gemm(settings.order, seed)) as gemm:
        for count in batches(machine.clock, seconds):
            gemm.start(count)
            watts.append(monitor.sample().watts)
            outcome = gemm.finish()
            yield from wrong_data(part, "gemm", outcome)
            rates.append(count * gemm.operations / outcome.seconds / TERA)
    # The later half is what it sustains once hot.
    yield Measurement(part=part, name="gemm", value=median(rates[len(rates) // 2 :]), unit="TFLOP/s")
    if known := [value for value in watts if value is not None]:
        yield Measurement(part=part, name="power", value=max(known), unit="W")
