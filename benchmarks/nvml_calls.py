"""Every call that burnin makes to NVML with its return code, and what it made of the answers.

A field's line has its id, scope, own return code, value type and raw 64 bits.
"""

import ctypes
import sys
import time
from types import SimpleNamespace

import pynvml

from burnin.hardware.machine import RealMachine

_STATUSES = {0: "SUCCESS"} | {
    code: name.removeprefix("NVML_ERROR_")
    for name, code in vars(pynvml).items()
    if name.startswith("NVML_ERROR_")
}


def status(code: int) -> str:
    return f"{code} {_STATUSES.get(code, '?')}"


def trace_library() -> None:
    """Listen below the bindings, where each function of the library is looked up."""
    look_up = pynvml._nvmlGetFunctionPointer

    def traced(name: str):
        try:
            function = look_up(name)
        except pynvml.NVMLError as error:
            print(f"{name}: {status(error.value)}")
            raise

        def call(*arguments):
            code = function(*arguments)
            numbers = [getattr(a, "value", a) for a in arguments if isinstance(a, int | ctypes.c_uint)]
            print(f"{name}({', '.join(map(str, numbers))}): {status(code)}")
            for entry in arguments[-1]._obj if name == "nvmlDeviceGetFieldValues" and not code else ():
                value = "" if entry.nvmlReturn else f", type {entry.valueType}, {entry.value.ullVal:#x}"
                print(f"  field {entry.fieldId} scope {entry.scopeId}: {status(entry.nvmlReturn)}{value}")
            return code

        return function if name == "nvmlErrorString" else call

    pynvml._nvmlGetFunctionPointer = traced


def main() -> None:
    trace_library()
    machine = RealMachine(SimpleNamespace(now=time.monotonic, sleep=time.sleep))
    driver = machine.driver()
    print(driver.model_dump_json())
    for gpu in driver.gpus:
        print(f"\nGPU {gpu.index}")
        monitor, began = machine.monitor(gpu.index), time.monotonic()
        print(monitor.snapshot().model_dump_json())
        print(f"The snapshot took {time.monotonic() - began:.2f} s.")
    if driver.gpus:  # last, since its thread prints too
        monitor.watch()
        print(f"Xid events are {'not ' if monitor.xids() is None else ''}available.")
    sys.exit(not driver.gpus)


if __name__ == "__main__":
    main()
