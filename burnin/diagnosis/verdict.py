"""Every rule, and the verdicts that follow from the findings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from burnin.diagnosis.causes import one_per_cause
from burnin.diagnosis.completeness import judge_completeness
from burnin.diagnosis.domain import Domain
from burnin.diagnosis.gpu_health import judge_gpu_health
from burnin.diagnosis.host_health import judge_host_health
from burnin.diagnosis.inventory import judge_inventory
from burnin.diagnosis.links import judge_links
from burnin.diagnosis.log_rules import judge_log
from burnin.diagnosis.speed import judge_speed
from burnin.diagnosis.wrong_data import judge_wrong_data
from burnin.model.base import INCOMPLETE, Verdict, worst
from burnin.model.evidence import NodeEvidence
from burnin.model.finding import Finding, worst_first
from burnin.model.part import Part
from burnin.model.platform import Platform
from burnin.model.profile import Limits

_RULES = (
    judge_inventory,
    judge_gpu_health,
    judge_host_health,
    judge_links,
    judge_wrong_data,
    judge_speed,
    judge_completeness,
)


class Judgement:
    """`findings` has one for each cause. `symptoms` has all that the rules found, before folding."""

    def __init__(self, findings: list[Finding], symptoms: list[Finding]) -> None:
        self.findings, self.symptoms = findings, symptoms
        self.verdict = worst(found.severity.verdict for found in findings)
        self._gpus: dict[Part, list[Verdict]] = defaultdict(list)
        self._links: dict[tuple[Part, int | None], list[Verdict]] = defaultdict(list)
        for found in findings:
            self._gpus[found.part.device].append(found.severity.verdict)
            if found.part.kind not in ("gpu", "link") and not found.severity.verdict.usable:
                # Not the culprit, but not qualified either, until the shared cause is mended.
                for part in found.affected:
                    self._gpus[part.device].append(Verdict.INCOMPLETE)
        for found in symptoms:
            if found.severity is INCOMPLETE:
                self._gpus[found.part.device].append(Verdict.INCOMPLETE)
            if found.part.kind == "link":
                self._links[found.part.device, found.part.link].append(found.severity.verdict)
            elif found.code in ("link-unproven", "links-missing"):
                for link in found.evidence.get("links", ()):
                    self._links[found.part, link].append(found.severity.verdict)

    def of_gpu(self, gpu: Part) -> Verdict:
        return worst(self._gpus.get(gpu, ()))

    def of_link(self, gpu: Part, link: int) -> Verdict:
        return worst(self._links.get((gpu, link), ()))

    def of_check(self, node: str | None, check: str) -> Verdict:
        return worst(
            found.severity.verdict
            for found in self.symptoms
            if found.check == check and (found.part.node == node or _suffers(node, found))
        )


def _suffers(node: str | None, found: Finding) -> bool:
    return found.part.node is None and any(part.node == node for part in found.affected)


def judge(
    nodes: Sequence[NodeEvidence],
    platform: Platform,
    limits: Limits,
    extra: Iterable[Finding] = (),
    rack: str | None = None,
) -> Judgement:
    """Live nodes are one domain. The hosts of saved files may be strangers, so each is judged alone."""
    groups = [nodes] if all(node.live for node in nodes) else [[node] for node in nodes]
    findings, symptoms, unplaced = [], [], list(extra)
    for group in groups:
        domain, last = Domain(group, platform, limits, rack), group is groups[-1]
        found = [finding for rule in _RULES for finding in rule(domain)]
        found += [finding for node in group for finding in judge_log(node, limits)]
        found += [finding for finding in unplaced if last or finding.part.node == group[0].name]
        unplaced = [finding for finding in unplaced if finding.part.node != group[0].name]
        symptoms += found
        findings += one_per_cause(domain, found)
    return Judgement(worst_first(findings), symptoms)
