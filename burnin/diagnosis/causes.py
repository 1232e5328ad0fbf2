"""One cause is one finding: symptoms fold into their cause, and shared ones move to the shared part."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from burnin.diagnosis.completeness import SHARED_CHECKS
from burnin.diagnosis.domain import Domain
from burnin.model.base import INFO
from burnin.model.finding import Finding, worst_first
from burnin.model.part import Part
from burnin.model.units import counted

# Behind one switch, this many bad links are no coincidence, however many it has.
SWITCH_QUORUM = 9


def _codes(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _same_gpu(cause: Finding, symptom: Finding) -> bool:
    one, other = cause.part, symptom.part
    return one.node == other.node and (
        one.pci == other.pci if one.pci and other.pci else one.device == other.device
    )


def _same_link(cause: Finding, symptom: Finding) -> bool:
    return _same_gpu(cause, symptom) and symptom.part.link in (None, cause.part.link)


def _same_node(cause: Finding, symptom: Finding) -> bool:
    return cause.part.node == symptom.part.node


def _same_memory(cause: Finding, symptom: Finding) -> bool:
    """The log and EDAC may spell one module differently, so the log's word joins the counters'."""
    logged_and_counted = "lines" in symptom.evidence and "lines" not in cause.evidence
    return _same_node(cause, symptom) and (symptom.part.name is None or logged_and_counted)


def _shared_load(cause: Finding, symptom: Finding) -> bool:
    return symptom.check in SHARED_CHECKS


def _starved_by_switch(cause: Finding, symptom: Finding) -> bool:
    """Mere errors on a switch do not put one GPU behind the peers that share it."""
    lost_capacity = cause.evidence["symptom"] in ("link-down", "link-slow", "link-flap")
    return symptom.part in cause.affected and (lost_capacity or "loss" not in symptom.evidence)


def _anywhere(cause: Finding, symptom: Finding) -> bool:
    return True


def _earlier(found: Finding) -> bool:
    return "earlier" in found.evidence


@dataclass(frozen=True)
class Explains:
    causes: frozenset[str]
    symptoms: frozenset[str]
    reaches: Callable[[Finding, Finding], bool]
    live_only: bool = False  # it assumes that both happened in one run, which a saved log does not show


_UNTESTED = _codes("not-measured worker-lost low-coverage link-unproven not-nvlink links-unknown")
_AFTERMATH = _UNTESTED | _codes("recovery-needed xid-cleanup xid-application gpu-hang gpu-error")
_MEMORY = _AFTERMATH | _codes("xid-memory remap-pending remap-new lifetime-errors")
_LINK_FAULTS = _codes("link-down link-flap link-errors link-slow link-marginal")
_LINK_AFTERMATH = _AFTERMATH | _codes("nvlink-slow fabric-degraded fabric-unhealthy xid-nvlink link-history")
_BROKEN = _codes(
    "gpu-lost gpu-hang hbm-uncorrectable remap-failure links-missing xid-gpu xid-memory xid-nvlink"
)
_FABRIC = _LINK_FAULTS | _codes("switch-errors sxid")

# In order: an earlier row takes its symptoms before a later one can.
_EXPLANATIONS = [
    Explains(
        _codes("gpu-lost"),
        _LINK_AFTERMATH | _LINK_FAULTS | _codes("gpu-missing links-missing xid-gpu"),
        _same_gpu,
    ),
    Explains(
        _codes("remap-failure sram-threshold"),
        _MEMORY | _codes("hbm-uncorrectable spare-rows-low"),
        _same_gpu,
    ),
    Explains(_codes("hbm-uncorrectable"), _MEMORY, _same_gpu),
    Explains(
        _codes("remap-pending repair-pending"), _codes("xid-memory remap-new recovery-needed"), _same_gpu
    ),
    Explains(_codes("hbm-mismatch hbm-corrected"), _codes("weak-hbm"), _same_gpu),
    Explains(
        _codes("host-mismatch host-corrected host-uncorrectable"), _codes("weak-host-memory"), _same_node
    ),
    Explains(_codes("host-corrected"), _codes("host-corrected"), _same_memory),
    Explains(_codes("host-uncorrectable"), _codes("host-uncorrectable worker-lost"), _same_memory),
    Explains(_codes("links-missing"), _LINK_AFTERMATH | _LINK_FAULTS, _same_gpu),
    Explains(_codes("link-down"), _LINK_FAULTS, _same_link),
    Explains(_LINK_FAULTS - {"link-marginal"}, _LINK_AFTERMATH, _same_link),
    Explains(_codes("xid-gpu xid-memory xid-nvlink"), _AFTERMATH, _same_gpu),
    Explains(_codes("thermal-slowdown"), _codes("compute-slow hbm-slow"), _same_gpu),
    Explains(_codes("host-link-degraded"), _codes("host-link-slow"), _same_gpu),
    Explains(_codes("not-nvlink"), _codes("nvlink-slow"), _same_gpu),
    Explains(
        _codes("""gpu-hang gpu-error gpu-busy mig-enabled xid-application recovery-needed fabric-unhealthy
            worker-lost"""),
        _UNTESTED,
        _same_gpu,
    ),
    Explains(_codes("node-down no-driver gpu-count"), _UNTESTED, _same_node),
    Explains(_codes("interrupted"), _UNTESTED - {"worker-lost"}, _anywhere),
    Explains(
        _codes("power-brake"),
        _codes("not-measured swing-shallow"),
        lambda _, found: found.check == "power-swing",
    ),
    Explains(_codes("link-corrupt compute-wrong hbm-mismatch"), _codes("all-reduce-wrong"), _anywhere),
    Explains(_FABRIC | _codes("nvlink-slow hbm-slow power-brake"), _codes("all-reduce-slow"), _anywhere),
    Explains(_codes("switch-errors"), _codes("nvlink-slow"), _starved_by_switch),
    Explains(_BROKEN | _FABRIC - {"link-marginal"}, _codes("gpu-error"), _shared_load),
    Explains(
        _BROKEN | _codes("gpu-error switch-errors node-down imex-unavailable gpu-busy"),
        _UNTESTED,
        _shared_load,
    ),
    Explains(
        _BROKEN | _FABRIC,
        _codes("xid-nvlink xid-cleanup"),
        lambda cause, symptom: cause.severity.rank < symptom.severity.rank and not _earlier(symptom),
        live_only=True,
    ),
]

# Where every GPU of a node shows one of these, the cause is the node's; on every node, the domain's.
_SHAREABLE = _UNTESTED | _codes(
    """thermal-slowdown too-hot hardware-slowdown hbm-slow compute-slow host-link-slow nvlink-slow
    fabric-unhealthy fabric-degraded links-missing ecc-off wrong-gpu mig-enabled gpu-busy swing-shallow
    power-brake firmware-drift host-errors-unknown log-unreadable no-gpu nic-missing imex-unavailable
    gpu-error"""
)


def one_per_cause(domain: Domain, raw: Iterable[Finding]) -> list[Finding]:
    """The findings given are left as they are."""
    findings = [replace(found, evidence=dict(found.evidence), affected=list(found.affected)) for found in raw]
    findings = _merge_repeats(_blame_switches(domain, worst_first(findings)))
    for explanation in _EXPLANATIONS:
        if domain.nodes[0].live or not explanation.live_only:
            findings = _fold(findings, explanation)
    for node in domain.nodes:
        if len(node.gpus) > 1:
            findings = _share(findings, [gpu.part for gpu in node.gpus], node.part, "GPU")
    if len(domain.nodes) > 1:
        findings = _share(findings, [node.part for node in domain.nodes], domain.part, "node")
        findings = _share(findings, [node.memory for node in domain.nodes], domain.part, "node")
    return worst_first(findings)


def _absorb(cause: Finding, symptom: Finding) -> None:
    if symptom.code.startswith("weak-"):
        cause.message += f" {symptom.message}"
        cause.evidence |= symptom.evidence
    elif _same_gpu(cause, symptom):
        cause.evidence.setdefault("symptoms", []).append({"code": symptom.code, "message": symptom.message})
        if symptom.severity is cause.severity:
            cause.action = max(cause.action, symptom.action, key=lambda action: action.rank)
    for key in ("lines", "xids"):
        if key in symptom.evidence:
            cause.evidence[key] = [*cause.evidence.get(key, ()), *symptom.evidence[key]][:20]
    sufferers = [*cause.affected, *symptom.affected, symptom.part.device]
    cause.affected = [
        part
        for part in dict.fromkeys(sufferers)
        if part != cause.part.device and part.kind in ("gpu", "link")
    ]


def _merge_repeats(findings: list[Finding]) -> list[Finding]:
    kept: dict[object, Finding] = {}
    for found in findings:
        # Two bad pairs may both lie on the node or domain.
        suspects = tuple(found.affected) if found.part.kind in ("node", "domain") else ()
        first = kept.setdefault((found.code, found.part, suspects), found)
        if first is not found:
            _absorb(first, found)
    return list(kept.values())


def _fold(findings: list[Finding], explanation: Explains) -> list[Finding]:
    causes = [found for found in findings if found.code in explanation.causes and found.severity is not INFO]
    folded: set[int] = set()
    for symptom in reversed(findings) if causes else ():
        if symptom.code not in explanation.symptoms:
            continue
        for cause in causes:
            # A symptom may be graver than its cause only where the cause voids its measurement.
            grave_enough = cause.severity.rank <= symptom.severity.rank or cause.code == "not-nvlink"
            if (
                cause is not symptom
                and id(cause) not in folded
                and grave_enough
                and _earlier(cause) <= _earlier(symptom)
                and explanation.reaches(cause, symptom)
            ):
                _absorb(cause, symptom)
                folded.add(id(symptom))
                break
    return [found for found in findings if id(found) not in folded]


def _share(findings: list[Finding], members: list[Part], whole: Part, noun: str) -> list[Finding]:
    groups: dict[tuple[str, str, str], list[Finding]] = defaultdict(list)
    wanted = set(members)
    for found in findings:
        if found.code in _SHAREABLE and found.part in wanted:
            # Workers that were lost in different ways are no shared symptom: one may be the culprit.
            how = found.message if found.code == "worker-lost" else ""
            groups[found.code, found.severity, how].append(found)
    for group in groups.values():
        if {found.part for found in group} == wanted:
            affected = [
                part for found in group for part in (found.part, *found.affected) if part.kind == "gpu"
            ]
            said = group[0].message if group[0].message.startswith("On all") else f"each: {group[0].message}"
            message = f"On all {counted(len(members), noun)}, {said[0].lower()}{said[1:]}"
            shared = replace(group[0], part=whole, message=message, affected=list(dict.fromkeys(affected)))
            findings = _replace(findings, group, shared)
    return findings


def _replace(findings: list[Finding], group: list[Finding], shared: Finding) -> list[Finding]:
    gone = {id(found) for found in group}
    return [shared, *(found for found in findings if id(found) not in gone)]


def _blame_switches(domain: Domain, findings: list[Finding]) -> list[Finding]:
    if not any(found.code in _LINK_FAULTS for found in findings):
        return findings
    wiring, node = domain.platform.nvlink.switches or [], domain.part.node
    behind: dict[tuple[Part, int | None], tuple[str | None, int | None]] = {}
    for gpu in domain.gpus:
        for number, link in gpu.links.items():
            name = wiring[number] if number < len(wiring) else link.last.switch
            behind[gpu.part, number] = (name, None) if name else (None, number)
    sizes = Counter(behind.values())
    groups: dict[tuple[tuple[str | None, int | None], str], list[Finding]] = defaultdict(list)
    for found in findings:
        if found.code in _LINK_FAULTS and (switch := behind.get((found.part.device, found.part.link))):
            groups[switch, found.code].append(found)
    for ((name, link_number), code), group in groups.items():
        gpus = list(dict.fromkeys(found.part.device for found in group))
        quorum = min(math.ceil(sizes[name, link_number] / 2), SWITCH_QUORUM)
        if len(group) >= quorum and len(gpus) >= max(2, min(3, len(domain.gpus))):
            links = f"Link {link_number}" if name is None else counted(len(group), "link")
            first = group[0]
            message = (
                f"{links} on {len(gpus)} GPUs: a shared switch-side cause. On {first.part}: {first.message}"
            )
            evidence = first.evidence | {"symptom": code, "links": [str(found.part) for found in group]}
            part = Part(kind="switch", node=node, name=name, link=link_number)
            shared = replace(
                first, code="switch-errors", part=part, message=message, evidence=evidence, affected=gpus
            )
            findings = _replace(findings, group, shared)
    return findings
