"""Holds each faked name to the installed package, and prints how many there are. Run as a module."""

import inspect
import os
import re
import sys
from types import ModuleType

import cupy
from cuda.bindings import driver

from tests.fakes import cupy as fake_cupy
from tests.fakes import driver as fake_driver

_FAKES_OWN = {"enqueue", "run"}


def parameters(function):
    """Cython's functions have their signature only in the first line of their docstring."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        listed = re.search(r"\((.*?)\)( ->.*)?$", function.__doc__.splitlines()[0])[1].replace("()", "")
        names = re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", listed)
    return [name for name in names if name != "self"]


def compare(fake, real, path):
    """Yields each path that it has checked."""
    yield path
    if isinstance(fake, int):
        assert fake == real, f"{path} is {real}"
    elif isinstance(fake, type) and issubclass(fake, Exception):
        assert issubclass(fake, RuntimeError) == issubclass(real, RuntimeError), f"{path} has other bases"
    elif callable(fake):
        ours, theirs = parameters(fake), parameters(real)
        kinds = {parameter.kind for parameter in inspect.signature(fake).parameters.values()}
        by_name = inspect.Parameter.KEYWORD_ONLY in kinds
        assert set(ours) <= set(theirs) if by_name else ours == theirs[: len(ours)], f"{path} takes {theirs}"
    if isinstance(fake, ModuleType | type):
        for name, member in vars(fake).items():
            if not name.startswith("_") and name not in _FAKES_OWN:
                yield from compare(member, getattr(real, name), f"{path}.{name}")


def main():
    sys.setdlopenflags(os.RTLD_LAZY)
    from cupy.cuda import cublas, nccl

    pairs = [(fake_cupy.MODULES["cupy"], cupy, "cupy")]
    pairs += [(fake_cupy.LIBRARIES["cublas"], cublas, "cublas"), (fake_cupy.LIBRARIES["nccl"], nccl, "nccl")]
    pairs += [(fake, getattr(driver, name), name) for name, fake in fake_driver.CALLS.items()]
    print(sum(len(list(compare(*pair))) for pair in pairs))


if __name__ == "__main__":
    main()
