"""A faults table made from the store: a node is down from a failed run until a run clears it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from burnin.fleet.index import open_index
from burnin.fleet.store_history import no_records, skipped
from burnin.model.codes import CODES
from burnin.model.errors import InputError
from burnin.readers.tables import Faults, Floats, Ints, Texts
from burnin.store import Store

_RUNS = """
CREATE TEMP TABLE node_runs AS
SELECT record, id, coalesce(node, 'unnamed') AS node, kind, verdict,
       epoch(started) AS began, epoch(coalesce(finished, started)) AS ended
FROM records WHERE kind <> 'rack'
"""
_SERVICE = """
SELECT min(began), max(ended), coalesce(max(gpus), 0)
FROM node_runs LEFT JOIN (SELECT record, count(*) AS gpus FROM gpus GROUP BY record) USING (record)
GROUP BY node ORDER BY node
"""
_RUNS_OF_FAILED_NODES = """
SELECT node, kind, verdict, ended,
       (SELECT list((code, check_name) ORDER BY code) FROM findings
        WHERE findings.record = node_runs.record AND severity = 'fail') AS failures,
       (SELECT list((name, coalesce(seconds, 0))) FROM checks
        WHERE checks.record = node_runs.record) AS checks
FROM node_runs SEMI JOIN (FROM node_runs WHERE verdict = 'fail') USING (node)
ORDER BY node, ended, id
"""


@dataclass(frozen=True)
class Service:
    """When groups of like nodes were watched."""

    start: Floats
    end: Floats
    nodes: Ints
    gpus_per_node: Ints

    def node_seconds(self, start: float, end: float) -> Floats:
        return np.asarray((self.end.clip(start, end) - self.start.clip(start, end)) * self.nodes)


def stored_faults(store: Store, simulated: bool) -> tuple[Faults, Service, list[str]]:
    """A node is watched from its first record to its last."""
    with open_index(store, simulated) as index:
        index.db.execute(_RUNS)
        spans = index.db.execute(_SERVICE).fetchall()
        runs = index.rows(_RUNS_OF_FAILED_NODES)
        notes = skipped(index)
    if not spans:
        raise InputError("\n".join([f"{no_records(store, simulated)}; or give a faults table", *notes]))
    rows = [(node, *fault) for node, own in groupby(runs, lambda run: run["node"]) for fault in _faults(own)]
    nodes, starts, ends, classes = zip(*rows, strict=True) if rows else [()] * 4
    first, last, gpus = map(np.array, zip(*spans, strict=True))
    service = Service(first, last, np.ones_like(gpus), gpus)
    notes.append(
        "These are failures that burnin found, over the time between each node's first and last record. "
        "For interruptions of jobs, give a faults table."
    )
    return Faults(Texts.of(nodes), np.array(starts), np.array(ends), Texts.of(classes)), service, notes


def _faults(runs: Iterable[dict[str, Any]]) -> Iterator[tuple[float, float, str]]:
    """Start, end and class. It ends once each failed check has passed, for at least as long."""
    start, kind = None, ""
    owed: dict[str, float] = {}
    for run in runs:
        seconds = dict(run["checks"] or [])
        failures = run["failures"] or []
        if run["verdict"] == "fail":
            if start is None:
                start, kind = run["ended"], CODES.get(failures[0][0], "") if failures else ""
            for _, check in failures:
                owed[check] = max(owed.get(check, 0.0), seconds.get(check, 0.0))
        elif start is not None and run["verdict"] in ("pass", "warn") and run["kind"] != "inspect":
            owed = {check: needed for check, needed in owed.items() if seconds.get(check, -1.0) < needed}
            if not owed:
                yield start, run["ended"], kind
                start = None
    if start is not None:
        yield start, np.nan, kind
