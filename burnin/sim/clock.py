"""Virtual time, which passes only when work is done or slept through."""

import math
from collections.abc import Callable

POWER_LAG = 0.1


class VirtualClock:
    def __init__(self, alive: Callable[[], object] = lambda: None) -> None:
        self._alive = alive
        self._seconds = 0.0
        self.load = 0.0  # the share of recent time spent working, as a power meter would see it

    def now(self) -> float:
        self._alive()
        return self._seconds

    def sleep(self, seconds: float) -> None:
        self.advance(seconds, load=0.0)

    def advance(self, seconds: float, load: float) -> None:
        self._seconds += seconds
        self.load = load + (self.load - load) * math.exp(-seconds / POWER_LAG)
