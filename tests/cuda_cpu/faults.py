"""The fault models of faulty_access.h."""

from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    STUCK = 0  # the bit always holds `value`
    TRANSITION = 1  # once the bit holds `value`, no write changes it
    INVERTING = 2  # the bit flips when `other_bit` of `other` changes to `trigger`
    FORCING = 3  # the bit becomes `value` when `other_bit` of `other` changes to `trigger`
    ALIAS = 4  # the address reaches the word at `other`
    RETENTION = 5  # the bit decays to `value` in a dwell
    MISREAD = 6  # one load returns the bit flipped; the cell is right


class Fault(NamedTuple):
    """`address` and `other` are the addresses of 64-bit words."""

    kind: Kind
    address: int
    bit: int = 0
    value: int = 0
    other: int = 0
    other_bit: int = 0
    trigger: int = 0
