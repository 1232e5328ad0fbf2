"""Parts that stand out from the fleet, or from their own past.

A part must be both far out in the fleet's own spread and off by enough to matter. Five robust standard
deviations give one false alarm in about five sweeps of 648,000 links, if the spread is normal.
"""

import math

from burnin.fleet.index import Index
from burnin.fleet.standing import Row, zoned_rows
from burnin.model.profile import Limits

REACH = 5 * 1.4826  # five standard deviations, in median absolute deviations
MIN_PEERS = 8
DRIFT_RUNS = 6  # the latest run of a check is compared with the earliest of this many
BER_DRIFT_FACTOR = 100

# Only like is compared with like: a lone node's NVLink is not a rack's, nor one profile's load another's.
_READINGS = f"""
CREATE TEMP TABLE compared AS
WITH done AS (
    SELECT node, k.name AS check_name, record, time, recency, platform,
        dense_rank() OVER (ORDER BY platform, profile, kind, rack IS NULL) AS setting
    FROM runs JOIN checks k USING (record) WHERE seconds > 0 AND done AND kind <> 'rack'
), recent AS (
    FROM done QUALIFY setting = arg_max(setting, recency) OVER (PARTITION BY node, check_name)
        AND row_number() OVER (PARTITION BY node, check_name, setting ORDER BY recency DESC) <= {DRIFT_RUNS}
)
SELECT node, check_name, platform, setting, arg_max(record, recency) AS record, min(time) AS since,
    if(count(*) > 1, arg_min(record, recency), NULL) AS earlier
FROM recent GROUP BY node, check_name, platform, setting;

CREATE TEMP VIEW speeds AS
SELECT c.*, m.* EXCLUDE (record, check_name), g.pci, g.name AS model
FROM compared c JOIN measurements m USING (record, check_name) LEFT JOIN fleet_gpus g USING (node, uuid)
WHERE (m.name LIKE '%bandwidth' OR m.name = 'gemm') AND isfinite(value) AND value > 0
    AND (kind = 'host-memory' OR (kind = 'gpu' AND g.device NOT NULL));

CREATE TEMP VIEW raw_bers AS
SELECT c.*, 'link' AS kind, l.gpu, uuid, g.pci, link, g.name AS model, raw_ber AS value,
    'raw_ber' AS name, '' AS unit
FROM compared c JOIN links l USING (record) JOIN fleet_gpus g USING (node, uuid)
WHERE check_name = 'nvlink' AND raw_ber > 0 AND raw_ber <= 1;
"""

_PART = "{'kind': kind, 'node': node, 'gpu': gpu, 'uuid': uuid, 'pci': pci, 'link': link, 'name': NULL}"
_GROUP = "setting, model, check_name, name"


def prepare(index: Index) -> None:
    """Add the views `speeds` and `raw_bers`: the latest readings of the parts in service."""
    index.db.execute(_READINGS)


def _least_loss(limits: Limits) -> str:
    return f"""CASE WHEN name = 'gemm' THEN {limits.gemm_warn}
        WHEN check_name IN ('host-link', 'host-memory') THEN {limits.host_link_warn}
        ELSE {limits.bandwidth_warn} END"""


def _far_out(index: Index, scored: str, columns: str, condition: str) -> list[Row]:
    """`scored` gives each reading a `score`, higher for worse; `condition` may use its group's statistics."""
    return zoned_rows(
        index,
        f"""WITH scored AS NOT MATERIALIZED ({scored}), spread AS (
            SELECT {_GROUP}, median(score) AS centre, {REACH} * mad(score) AS reach, count(*) AS peers
            FROM scored GROUP BY {_GROUP}
        )
        SELECT {_PART} AS part, check_name AS "check", name AS measurement, value, unit, {columns}
        FROM scored s JOIN (SELECT * RENAME (model AS of_model) FROM spread) USING (setting, check_name, name)
        WHERE model IS NOT DISTINCT FROM of_model AND {condition}
        ORDER BY (score - centre) / greatest(reach, 1e-9) DESC, node, gpu, link, name""",
    )


def outliers(index: Index, limits: Limits) -> list[Row]:
    """Slow parts, then noisy links."""
    enough = f"peers >= {MIN_PEERS}"
    slow = _far_out(
        index,
        "SELECT *, NULL::INT AS link, -value AS score FROM speeds",
        "-centre AS fleet_median",
        f"{enough} AND score - centre > greatest(reach, -centre * {_least_loss(limits)})",
    )
    noisy = _far_out(
        index,
        "SELECT *, log10(value) AS score FROM raw_bers",
        "10 ** centre AS fleet_median",
        f"{enough} AND score - centre > greatest(reach, {math.log10(limits.raw_ber_factor)})",
    )
    return slow + noisy


def drifting(index: Index, limits: Limits) -> list[Row]:
    """Parts that got worse. With too few peers to tell the noise, the change must be twice as large."""
    if not index.rows("FROM compared WHERE earlier NOT NULL LIMIT 1"):
        return []
    margin = f"if(peers < {MIN_PEERS}, 2, 1)"
    slower = _far_out(
        index,
        """SELECT now.*, NULL::INT AS link, was.value AS before, 1 - now.value / was.value AS score
        FROM speeds now JOIN measurements was ON was.record = now.earlier AND was.check_name = now.check_name
            AND was.name = now.name AND was.kind = now.kind AND was.uuid IS NOT DISTINCT FROM now.uuid
        WHERE was.value > 0 AND isfinite(was.value)""",
        "before, since",
        f"score > greatest(reach, {margin} * {_least_loss(limits)})",
    )
    noisier = _far_out(
        index,
        """SELECT now.*, was.raw_ber AS before, log10(now.value / was.raw_ber) AS score
        FROM raw_bers now JOIN (FROM links WHERE raw_ber > 0 AND raw_ber <= 1) was
            ON was.record = now.earlier AND was.uuid = now.uuid AND was.link = now.link""",
        "before, since",
        f"score > greatest(reach, {margin} * {math.log10(BER_DRIFT_FACTOR)})",
    )
    return slower + noisier
