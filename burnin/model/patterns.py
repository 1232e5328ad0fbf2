"""The memory patterns, and the order of passes over them. CUDA and Numba match `Fill.words` bit for bit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Pattern = Literal["address", "solid", "checkerboard", "walking", "random", "modulo", "block-move", "bit-fade"]

ONES = 2**64 - 1
GOLDEN = 0x9E3779B97F4A7C15
SCRAMBLE = 0xD6E8FEB86659FD93
MODULUS = 20
MOVE_WORDS = 4096


class Shape(IntEnum):
    SOLID = 0
    CHECKERBOARD = 1  # runs of 2**key words alternate
    WALKING = 2
    ADDRESS = 3
    RANDOM = 4
    MODULO = 5


@dataclass(frozen=True)
class Fill:
    """The content of a region: each 64-bit word is a function of its index, XORed with `mask`."""

    shape: Shape
    key: int = 0
    mask: int = 0
    twist: int = 0  # XORed into the index: MOVE_WORDS between two SWAPs. Only `Step.moves` may have one.

    def __invert__(self) -> "Fill":
        return replace(self, mask=self.mask ^ ONES)

    def words(self, index: "NDArray[np.uint64]") -> "NDArray[np.uint64]":
        import numpy as np

        u64, key = np.uint64, np.uint64(self.key)
        index = index ^ u64(self.twist)
        match self.shape:
            case Shape.SOLID:
                words = np.zeros_like(index)
            case Shape.CHECKERBOARD:
                words = (index >> (key & u64(63)) & u64(1)) * u64(ONES)
            case Shape.WALKING:
                words = u64(1) << ((index + key) & u64(63))
            case Shape.ADDRESS:
                words = index << u64(3)
            case Shape.RANDOM:
                words = index * u64(GOLDEN) + key
                words = (words ^ (words >> u64(32))) * u64(SCRAMBLE)
                words ^= words >> u64(32)
            case Shape.MODULO:
                words = (index % u64(MODULUS) == key) * u64(ONES)
        return words ^ u64(self.mask)


class Motion(Enum):
    UP = auto()
    DOWN = auto()
    # As UP, but words whose index is `write.key` modulo MODULUS are compared and not written.
    # `write` has for them what they hold, so a kernel may write them to mend a wrong word.
    SPARE = auto()
    # Exchange the halves of each whole block of 2 * MOVE_WORDS words. It has `moves`, and no `expect`.
    SWAP = auto()


@dataclass(frozen=True)
class Step:
    """One pass: wait `dwell` seconds, then compare each word with `expect` and store `write`."""

    pattern: Pattern
    expect: Fill | None
    write: Fill | None
    motion: Motion = Motion.UP
    dwell: float = 0.0
    # What a SWAP's blocks hold. It reports a wrong word where it lies and moves the right one, so that
    # the error does not show later at a healthy address.
    moves: Fill | None = None

    @property
    def streaming(self) -> bool:
        return self.pattern != "modulo"

    def traffic(self, size: int) -> int:
        """Bytes read plus bytes written."""
        if self.motion is Motion.SWAP:
            return 2 * (size - size % (16 * MOVE_WORDS))
        return size * ((self.expect is not None) + (self.write is not None))


def derive(*numbers: int) -> int:
    """A 64-bit key from a seed and counters."""
    key = 0
    for number in numbers:
        key = ((key ^ number) * GOLDEN + SCRAMBLE) & ONES
        key ^= key >> 29
    return key


def random_fill(*numbers: int) -> Fill:
    return Fill(Shape.RANDOM, derive(*numbers))


def swaps(fill: Fill) -> list[Step]:
    """There and back. The second finds every word wrong if the first did not run."""
    return [
        Step("block-move", None, None, Motion.SWAP, moves=held)
        for held in (fill, replace(fill, twist=MOVE_WORDS))
    ]


def cycle(patterns: Sequence[Pattern], seed: int, number: int, dwell: float, held: Fill | None) -> list[Step]:
    """Every pattern once, on a region that holds `held`. The last step writes.

    Each pass compares what the one before wrote, so no word is ever overwritten unchecked.
    """
    steps = []
    for pattern in patterns:
        for fill, motion, waits in _passes(pattern, derive(seed, number), number):
            if motion is Motion.SWAP:
                steps += swaps(fill)
            else:
                steps.append(Step(pattern, held, fill, motion, dwell if waits else 0.0))
                held = fill
    return steps


def _passes(pattern: Pattern, key: int, number: int) -> Iterator[tuple[Fill, Motion, bool]]:
    """What each pass writes or moves, how, and whether a dwell comes before it."""
    up, down = Motion.UP, Motion.DOWN
    fill = {
        "address": Fill(Shape.ADDRESS, mask=key),
        "solid": Fill(Shape.SOLID),
        # The squares grow from cycle to cycle, so cells that are written together come to differ.
        "checkerboard": Fill(Shape.CHECKERBOARD, number % 8, ONES // (2**2 ** (number % 6) + 1)),
        "walking": Fill(Shape.WALKING, number % 64),
        "random": random_fill(key),
        "modulo": Fill(Shape.SOLID, mask=key),
        "block-move": random_fill(key, 1),
        "bit-fade": Fill(Shape.SOLID),
    }[pattern]
    yield fill, up, False
    match pattern:
        case "solid":
            yield from ((~fill, up, False), (fill, up, False), (~fill, down, False), (fill, down, False))
        case "checkerboard" | "walking" | "random":
            yield from ((~fill, up, False), (fill, down, False))
        case "address":
            yield ~fill, down, False
        case "modulo":
            # All words flip but the spared ones, so no write of theirs can hide a disturbance.
            flipped = ~Fill(Shape.MODULO, number % MODULUS, key)
            yield from ((flipped, Motion.SPARE, False), (~flipped, up, False))
        case "block-move":
            yield from ((fill, Motion.SWAP, False), (~fill, up, False))
        case "bit-fade":
            yield from ((~fill, up, True), (fill, up, True))
