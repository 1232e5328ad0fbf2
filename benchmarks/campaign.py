"""A seeded campaign on simulated racks: blame, false alarms, and the smallest faults that are found.

It proves the logic under the simulator's assumed spreads, and says nothing of error rates in the field.
"""

import random
import sys
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass

import click

from burnin import Finding, Options, Part, run_rack
from burnin.model.platform import load_platform
from burnin.sim.faults import KEYS, parse_fault
from burnin.sim.fleet import random_fault

PLATFORM = load_platform("gb300-nvl72")
NODES = [f"node{number:02}" for number in range(18)]
LINKS = 1296
LEAST_RIGHT, MOST_LINK_WARNINGS = 0.99, 5
TRIES = 5

# Each kind of fault, and the verdict that it deserves.
VERDICTS = dict.fromkeys(KEYS, "fail") | {
    **dict.fromkeys(("hbm-corrected", "host-corrected", "link-marginal", "firmware-drift"), "warn"),
    **dict.fromkeys(("gpu-busy", "node-down", "no-imex", "pcie-fallback"), "incomplete"),
    "link-training": "pass",
}
LOSSES = [f"factor={1 - loss / 100:.2f}" for loss in (1, 2, 3, 4, 5, 6)]
LADDERS = [
    ("nvlink-slow", "quick", LOSSES),
    ("hbm-slow", "quick", LOSSES),
    ("compute-slow", "quick", [f"factor={1 - loss / 100:.2f}" for loss in (4, 6, 8, 10, 12, 15)]),
    ("link-noisy", "quick", [f"ber={ber}" for ber in ("1e-14", "1e-13", "3e-13", "1e-12", "2e-12")]),
    ("link-noisy", "sweep", [f"ber={ber}" for ber in ("1e-15", "1e-14", "3e-14", "1e-12", "2e-12")]),
]


@dataclass(frozen=True)
class Trial:
    seed: int
    fault: str | None = None
    profile: str = "quick"

    def run(self) -> list[Finding]:
        faults = [self.fault] if self.fault else []
        options = Options(simulate=PLATFORM.name, profile=self.profile, seed=self.seed, inject=faults)
        return [found for found in run_rack(options).findings if found.severity != "info"]

    def blamed(self, findings: list[Finding]) -> str | None:
        """The verdict, if the findings name exactly the planted part."""
        if not findings:
            return "pass"
        right = [place(found.part) for found in findings] == [planted(self.fault or "")]
        return findings[0].severity if right else None


def place(part: Part) -> tuple[object, ...]:
    return part.kind, part.node, part.gpu, part.link


def planted(text: str) -> tuple[object, ...]:
    fault = parse_fault(text, PLATFORM, NODES)
    if fault.kind == "switch-noisy":
        return "switch", None, None, fault.link
    if "link" in KEYS[fault.kind]:
        return "link", fault.node, fault.gpu, fault.link
    if "gpu" in KEYS[fault.kind]:
        return "gpu", fault.node, fault.gpu, None
    return "host-memory" if fault.kind.startswith("host-") else "node", fault.node, None, None


def blame(pool: Executor, chance: random.Random, count: int) -> bool:
    kinds = [list(KEYS)[number % len(KEYS)] for number in range(count)]
    trials = [Trial(chance.getrandbits(32), random_fault(kind, PLATFORM, NODES, chance)) for kind in kinds]
    right = 0
    for kind, trial, findings in zip(kinds, trials, pool.map(Trial.run, trials), strict=True):
        if trial.blamed(findings) == VERDICTS[kind]:
            right += 1
        else:
            print(f"  missed {trial}: {[f'{found.severity} on {found.part}' for found in findings]}")
    print(
        f"{right} of {count} faults of {len(set(kinds))} kinds: the right verdict, on exactly the right part"
    )
    return right >= LEAST_RIGHT * count


def false_alarms(pool: Executor, chance: random.Random, count: int) -> bool:
    trials = [Trial(chance.getrandbits(32)) for _ in range(count)]
    findings = [found for each in pool.map(Trial.run, trials) for found in each]
    failed = sum(found.severity != "warn" for found in findings)
    on_links = sum(found.part.kind == "link" for found in findings)
    print(
        f"{count} healthy racks ({count * LINKS:,} links): {failed} fail or incomplete, "
        f"{on_links} link warnings; all findings: {dict(Counter(found.code for found in findings))}"
    )
    return not failed and on_links <= MOST_LINK_WARNINGS


def sensitivity(pool: Executor, chance: random.Random) -> None:
    print(f"Of {TRIES} tries each: found (warn or fail) / failed")
    for kind, profile, steps in LADDERS:
        cells = []
        for step in steps:
            trials = [
                Trial(chance.getrandbits(32), f"{kind}:node={node},gpu={chance.randrange(4)},{step}", profile)
                for node in chance.sample(NODES, TRIES)
            ]
            seen = Counter(map(Trial.blamed, trials, pool.map(Trial.run, trials)))
            cells.append(f"{step} {seen['warn'] + seen['fail']}/{seen['fail']}")
        print(f"  {kind}, {profile}: {', '.join(cells)}")


@click.command(help=__doc__)
@click.option("--faults", default=200, show_default=True)
@click.option("--healthy", default=500, show_default=True)
@click.option("--ladders/--no-ladders", default=True, help="Look for the smallest faults that are found.")
@click.option("--seed", default=1, show_default=True)
def main(faults: int, healthy: int, ladders: bool, seed: int) -> None:
    print(f"SIMULATED {PLATFORM.name} racks, seed {seed}")
    chance = random.Random(seed)
    with ProcessPoolExecutor() as pool:
        met = [blame(pool, chance, faults), false_alarms(pool, chance, healthy)]
        if ladders:
            sensitivity(pool, chance)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
