"""Strict fakes of NVML, CuPy, the CUDA driver and NCCL, on which the real back end runs with no GPU.

`world.World` describes the GPUs and their faults. A process started with its `environment()` gets the fakes
in place of the packages; processes of one world share memory, NCCL and link counters through its folder.
"""
