"""combined: memory passes and peer transfers while the tensor cores keep the GPU hot."""

from collections.abc import Iterator
from contextlib import closing

from burnin.checks.common import gpu_of, wrong_data
from burnin.checks.memory import allocate, steps
from burnin.checks.nvlink import port_for, pull
from burnin.model.finding import Measurement
from burnin.model.machine import Machine
from burnin.model.part import Part
from burnin.model.profile import ComputeSettings, MemorySettings
from burnin.model.readings import Corruption, Offer, Transfer

TRANSFERS_PER_PASS = 32


def combined(
    machine: Machine,
    part: Part,
    memory: MemorySettings,
    compute: ComputeSettings,
    source: Offer | None,
    seconds: float,
    seed: int,
) -> Iterator[Measurement | Transfer | Corruption]:
    gpu, products = gpu_of(machine, part), 1
    port = port_for(machine, part, source) if source else None
    transfers, transferring = 0, 0.0
    with (
        closing(gpu.gemm(compute.order, seed)) as gemm,
        closing(allocate(gpu, min(memory.size.of(gpu.free()), gpu.free()))) as region,
    ):
        for step in steps(machine.clock, memory.patterns, seconds, seed, dwell=0.0):
            gemm.start(products)
            passed = region.run(step)
            yield from wrong_data(part, "hbm", passed, step.pattern)
            if port and source:
                pulled = pull(port, source, "copy-engine", TRANSFERS_PER_PASS)
                yield from wrong_data(part, "nvlink", pulled, peer=source.sender)
                transfers, transferring = transfers + TRANSFERS_PER_PASS, transferring + pulled.seconds
            multiplied = gemm.finish()
            yield from wrong_data(part, "gemm", multiplied)
            # Queue as many products as last about as long as the memory pass beside them.
            products = min(max(1, round(products * passed.seconds / multiplied.seconds)), 256)
    if port:
        yield Transfer(method="copy-engine", size=transfers * port.size, seconds=transferring)
    yield Measurement(part=part, name="bytes_tested", value=region.size, unit="B")
