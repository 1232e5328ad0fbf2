"""Numbers that checks return, and what the rules make of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from burnin.model.base import Action, Model, Severity
from burnin.model.part import Part


class Measurement(Model):
    part: Part
    name: str
    value: float
    unit: str


@dataclass
class Finding:
    """One cause, on the part to service. `code` is a key of `burnin.model.codes.CODES`.

    `check` is the check whose later pass can clear it. `affected` lists parts that suffered from it.
    Evidence keys that tickets print when present: `lines` (raw log lines), `limit`, `source`.
    """

    severity: Severity
    code: str
    part: Part
    action: Action
    message: str
    evidence: dict[str, Any] = field(default_factory=dict)
    check: str = "health"
    affected: list[Part] = field(default_factory=list)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda found: found.severity.rank)
