"""The nodes that are judged together, with what they are judged by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from burnin.model.evidence import CheckEvidence, GpuEvidence, NodeEvidence
from burnin.model.part import Part
from burnin.model.platform import Platform
from burnin.model.profile import Limits


@dataclass(frozen=True)
class Domain:
    nodes: Sequence[NodeEvidence]
    platform: Platform
    limits: Limits
    name: str | None = None

    @property
    def part(self) -> Part:
        """The smallest part that holds every node."""
        return self.nodes[0].part if len(self.nodes) == 1 else Part(kind="domain", name=self.name)

    @property
    def gpus(self) -> list[GpuEvidence]:
        return [gpu for node in self.nodes for gpu in node.gpus]

    def checks(self, name: str) -> Iterator[CheckEvidence]:
        return (node.checks[name] for node in self.nodes if name in node.checks)

    def values(self, check: str, name: str) -> dict[Part, float]:
        return {part: value for found in self.checks(check) for part, value in found.values(name).items()}

    def limit(self, key: str) -> dict[str, Any]:
        """Evidence that names a profile's limit."""
        return {"limit": getattr(self.limits, key), "source": f"limits.{key} in the profile"}

    def expected(self, key: str, value: object) -> dict[str, Any]:
        """Evidence that names a platform's expectation."""
        return {"limit": value, "source": f"{key} in platform {self.platform.name}"}
