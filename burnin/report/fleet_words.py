"""The fleet summary in words and rows, for the terminal and the page alike."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from burnin.fleet.standing import Row, part_name
from burnin.model.units import counted

Summary = dict[str, Any]


@dataclass(frozen=True)
class Listing:
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def percent(share: float | None) -> str:
    """Never rounded to all or nothing."""
    if share is None:
        return "-"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.0001), 0.9999):.2%}"


def minute(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else "never"


def headline(summary: Summary) -> str:
    if summary["verdict"] is None:
        if summary["only_simulated_records"]:
            return "The store holds only simulated records: add --simulated to count them."
        return f"The store holds no {'simulated ' if summary['simulated'] else ''}records."
    level = "racks" if summary["racks"]["total"] else "nodes"
    tally = summary[level]
    words = f"{tally['pass'] + tally['warn']:,} of {counted(tally['total'], level[:-1])} passed."
    if failing := len({(found["rack"], *found["part"].values()) for found in _of(summary, "fail")}):
        words += f" {counted(failing, 'part')} to service."
    if untested := tally["incomplete"]:
        return f"{words} {counted(untested, level[:-1])} not fully tested."
    if untested := summary["nodes"]["incomplete"]:
        return f"{words} {counted(untested, 'node')} not fully tested."
    return words


def slice_sentence(summary: Summary) -> str | None:
    slices = summary["slices"]
    if not slices["racks"]:
        return None
    return (
        f"{slices['usable']:,} of {counted(slices['racks'], 'rack')} can serve a {slices['size']}-GPU slice, "
        f"with {counted(slices['spares'], 'spare GPU')} left."
    )


def _of(summary: Summary, *severities: str) -> list[Row]:
    return [found for found in summary["findings"] if found["severity"] in severities]


def _findings(title: str, findings: list[Row]) -> Listing:
    rows: list[tuple[str, ...]] = [
        (
            found["rack"] or "-",
            part_name(found["part"]),
            found["action"],
            f"{found['code']}: {found['message']}",
            f"{found['since']:%Y-%m-%d}",
        )
        for found in findings
    ]
    return Listing(title, ("rack", "part", "action", "why", "since"), rows)


def _reading(value: float, unit: str) -> str:
    return f"{value:,.1f} {unit}" if unit else f"{value:.1e}"


def _odd_one(row: Row, reference: str) -> tuple[str, ...]:
    measurement = f"{row['check']} {row['measurement'].replace('_', ' ')}"
    return (
        part_name(row["part"]),
        measurement,
        *(_reading(row[key], row["unit"]) for key in ("value", reference)),
    )


def _offender(row: Row) -> tuple[str, ...]:
    counts = str(row["failed_runs"]), ", ".join(row["codes"]), minute(row["last_failed"])
    return part_name(row["part"]), *counts, "failing" if row["failing"] else "cleared"


def _version(row: Row) -> tuple[str, ...]:
    interval = " to ".join(map(percent, row["interval"] or ())) or "-"
    counts = (f"{row[key]:,}" for key in ("gpus", "tested", "failed"))
    return (
        row["platform"],
        f"{row['component']} {row['version']}",
        *counts,
        percent(row["failure_rate"]),
        interval,
    )


def listings(summary: Summary) -> dict[str, Listing]:
    return {
        "service": _findings("Parts to service", _of(summary, "fail")),
        "untested": _findings("Not fully tested", _of(summary, "incomplete")),
        "warnings": _findings("Warnings", _of(summary, "warn")),
        "outliers": Listing(
            "Outliers against the fleet",
            ("part", "measurement", "value", "fleet median"),
            [_odd_one(row, "fleet_median") for row in summary["outliers"]],
        ),
        "drifting": Listing(
            "Drifting from sweep to sweep",
            ("part", "measurement", "now", "before", "since"),
            [(*_odd_one(row, "before"), minute(row["since"])) for row in summary["drifting"]],
        ),
        "offenders": Listing(
            "Repeat offenders",
            ("part", "failed runs", "codes", "last failed", "now"),
            [_offender(row) for row in summary["repeat_offenders"]],
        ),
        "firmware": Listing(
            "Firmware versions",
            ("platform", "version", "GPUs now", "tested", "failed", "rate", "95% interval"),
            [_version(row) for row in summary["firmware"]],
        ),
        "stale": Listing(
            f"Nodes not tested under load in {summary['stale_after_days']:.3g} days",
            ("node", "rack", "last tested"),
            [(row["node"], row["rack"] or "-", minute(row["last_tested"])) for row in summary["stale_nodes"]],
        ),
        "unreadable": Listing(
            "Files skipped as unreadable", ("file", "why"), list(summary["unreadable_reasons"].items())
        ),
    }
