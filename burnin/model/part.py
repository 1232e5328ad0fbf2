"""The things that can be measured and serviced."""

import re
from typing import Literal

from pydantic import ConfigDict

from burnin.model.base import Model

PartKind = Literal["gpu", "link", "switch", "node", "host-memory", "nic", "domain"]

_PCI = re.compile(r"(?:pci:)?(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?")


def pci_address(text: str) -> str:
    """Any of the driver's spellings as lower case with a four-digit domain and the function."""
    match = _PCI.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a PCI address")
    return f"{int(match[1] or '0', 16):04x}:{match[2]}:{match[3]}.{match[4] or '0'}"


class Part(Model):
    """`name` is that of a switch, NIC, memory module or domain."""

    model_config = ConfigDict(frozen=True)

    kind: PartKind
    node: str | None = None
    gpu: int | None = None
    uuid: str | None = None
    pci: str | None = None
    link: int | None = None
    name: str | None = None

    def with_link(self, link: int) -> "Part":
        return self.model_copy(update={"kind": "link", "link": link})

    @property
    def device(self) -> "Part":
        """The GPU that a link belongs to; any other part is its own device."""
        return self.model_copy(update={"kind": "gpu", "link": None}) if self.kind == "link" else self

    def __str__(self) -> str:
        words = [self.node]
        if self.kind in ("gpu", "link"):
            words.append(f"GPU {self.gpu if self.gpu is not None else self.pci or self.uuid or '?'}")
        elif self.kind != "node":
            words += [{"host-memory": "host memory", "nic": "NIC"}.get(self.kind, self.kind), self.name]
        if self.link is not None:
            words.append(f"{'behind ' if self.kind == 'switch' else ''}link {self.link}")
        return " ".join(word for word in words if word) or self.kind
