-- From the index's records to where each GPU, node and rack stands now. See standing.py for the results.

-- Verdicts sort worst first, so min() and least() give the worst.
CREATE TEMP MACRO graded(word) AS word::TEXT::ENUM('fail', 'incomplete', 'warn', 'pass');
CREATE TEMP MACRO usable(word) AS word IN ('warn', 'pass');

---------------------------------------------------------------------------------------------- Runs and racks

CREATE TEMP TABLE loads AS SELECT record, sum(seconds) AS load FROM checks GROUP BY record;

CREATE TEMP TABLE members AS
SELECT listed.record, entry.node, entry.verdict, own.record AS own, own.started AS own_started
FROM (SELECT record, unnest(nodes) AS entry FROM records WHERE kind = 'rack') listed
LEFT JOIN records own ON own.id = entry.record AND own.kind <> 'rack';

-- One row for each node in each run. A rack's record speaks for a node that has none of its own.
-- `run` is shared by the records of one rack run.
CREATE TEMP TABLE runs AS
WITH spoken AS (
    SELECT record, coalesce(node, 'unnamed') AS node, verdict,
        coalesce((SELECT max(m.record) FROM members m WHERE m.own = r.record), record) AS run
    FROM records r WHERE kind <> 'rack'
    UNION ALL
    SELECT record, node, verdict, record FROM members WHERE own IS NULL
)
SELECT record, run, s.node, graded(s.verdict) AS verdict, kind, rack, sweep, platform, profile, driver,
    started AS time, kind <> 'inspect' AS live, finished NOT NULL AS done,
    coalesce(load, 0) > 0 AS loaded,
    row_number() OVER (ORDER BY kind <> 'inspect', started, kind <> 'rack', finished, id) AS recency
FROM spoken s JOIN records USING (record) LEFT JOIN loads USING (record);

-- A node stays in the rack that it was last seen in. A retest of some of a rack's nodes makes no new rack.
CREATE TEMP TABLE homes AS
WITH seen AS (
    SELECT node, rack, max(recency) AS recency, count(*) OVER (PARTITION BY rack) AS size
    FROM runs WHERE rack NOT NULL GROUP BY node, rack
), subsets AS (
    SELECT some_nodes.rack FROM seen some_nodes JOIN seen whole USING (node)
    WHERE whole.size > some_nodes.size
        AND whole.rack IN (SELECT arg_max(rack, recency) FROM seen GROUP BY node)
    GROUP BY some_nodes.rack, some_nodes.size, whole.rack HAVING count(*) = some_nodes.size
)
SELECT node, arg_max(rack, recency) AS rack FROM seen ANTI JOIN subsets USING (rack) GROUP BY node;

-- Filed under the rack that their nodes are in today, so that a new name loses no failure.
CREATE TEMP TABLE rack_runs AS
SELECT record, coalesce(home, rack, 'unnamed') AS rack, graded(verdict) AS verdict, platform, slice.size,
    greatest(started, last_start) AS time, finished NOT NULL AS done, nodes_verdict
FROM records LEFT JOIN (
    SELECT record, mode(rack ORDER BY rack) AS home, max(own_started) AS last_start,
        min(graded(verdict)) AS nodes_verdict
    FROM members JOIN homes USING (node) GROUP BY record
) USING (record)
WHERE kind = 'rack';

-------------------------------------------------------------------------------------------------------- GPUs

CREATE TEMP TABLE listed_gpus AS
SELECT runs.* EXCLUDE (verdict), gpu, uuid, pci, name, vbios, graded(gpus.verdict) AS verdict,
    coalesce(pci, gpu::TEXT, uuid, '?') AS place
FROM gpus JOIN runs ON gpus.record = runs.record AND (runs.kind <> 'rack' OR gpus.node = runs.node);

-- A lost GPU may tell no UUID: it is then the one last seen in its place, or else the next one seen there.
CREATE TEMP MACRO occupant(of_node, at_pci, at_index, moment) AS (
    SELECT first(known.uuid ORDER BY known.time > moment, abs(epoch(known.time - moment)))
    FROM listed_gpus known
    WHERE known.node = of_node AND of_node <> 'unnamed' AND known.uuid NOT NULL
        AND if(at_pci IS NULL, known.gpu = at_index, known.pci = at_pci)
);

CREATE TEMP TABLE nameless AS
SELECT *, coalesce(occupant(g.node, g.pci, g.gpu, g.time), node || '/' || place) AS device
FROM (FROM listed_gpus WHERE uuid IS NULL) g;

CREATE TEMP VIEW sightings AS
SELECT *, uuid AS device FROM listed_gpus WHERE uuid NOT NULL UNION ALL FROM nameless;

-- Each GPU where it was last seen. A saved dump may be older than it looks, so it displaces no tested GPU.
CREATE TEMP TABLE devices AS
WITH places AS (
    SELECT node, place, max(time) AS last_seen, max(time) FILTER (live) AS last_tested
    FROM listed_gpus GROUP BY node, place
)
SELECT s.*, node <> 'unnamed' AND time < if(live, last_tested, last_seen) AS replaced
FROM sightings s
SEMI JOIN (SELECT device, max(recency) AS recency FROM sightings GROUP BY device) USING (device, recency)
JOIN places USING (node, place)
QUALIFY row_number() OVER (PARTITION BY device ORDER BY s.verdict) = 1;

---------------------------------------------------------------------------------------------------- Findings

-- Every finding above `info`, once. Its scope is a `device`, or else a `node`, or else a `rack`.
CREATE TEMP TABLE complaints AS
WITH placed AS (
    SELECT f.* REPLACE (graded(severity) AS severity), coalesce(own.run, record) AS run,
        coalesce(own.node, part.node) AS node, rack_runs.rack, coalesce(own.time, rack_runs.time) AS time,
        coalesce(own.live, true) AS live
    FROM (FROM findings WHERE severity <> 'info') f
    LEFT JOIN (FROM runs WHERE kind <> 'rack') own USING (record) LEFT JOIN rack_runs USING (record)
    QUALIFY rank() OVER (PARTITION BY coalesce(own.run, record), part, code ORDER BY own.node IS NULL) = 1
), named AS (
    SELECT *, if(part.kind IN ('gpu', 'link'), coalesce(
        part.uuid, occupant(p.node, p.part.pci, p.part.gpu, p.time),
        node || '/' || coalesce(part.pci, part.gpu::TEXT)), NULL) AS device
    FROM placed p
)
SELECT * REPLACE (if(device IN (SELECT device FROM devices), device, NULL) AS device,
        if(node IS NULL, rack, NULL) AS rack),
    row_number() OVER (ORDER BY time, node, part, code, message) AS complaint
FROM named;

-- Names the part at fault, wherever it has moved to.
ALTER TABLE complaints ADD COLUMN subject TEXT;
UPDATE complaints SET subject = to_json(if(device IS NULL,
    [node, rack, part.kind, part.name, part.pci, part.link::TEXT], [device, part.link::TEXT]));

-- Of a warning that repeats, only the last matters.
CREATE TEMP TABLE candidates AS
FROM complaints
QUALIFY severity = 'fail'
    OR complaint = max(complaint) OVER (PARTITION BY subject, code, check_name, severity);

-- The later runs of a finding's part.
CREATE TEMP TABLE retests AS
SELECT complaint, s.record, s.run, s.node, s.time, s.gpu, s.verdict AS gpu_verdict
FROM candidates c JOIN sightings s USING (device) WHERE s.time > c.time AND s.live AND s.done
UNION ALL
SELECT complaint, r.record, r.run, r.node, r.time, NULL, NULL
FROM candidates c JOIN runs r USING (node) WHERE device IS NULL AND r.time > c.time AND r.live AND r.done
UNION ALL
SELECT complaint, r.record, r.record, NULL, r.time, NULL, NULL
FROM candidates c JOIN rack_runs r USING (rack) WHERE r.time > c.time AND r.done;

-- How wide each check was: on each GPU, and with no `gpu` on the narrowest part of the record.
CREATE TEMP TABLE widths AS
SELECT record, check_name, gpu, min(value) FILTER (name = 'bytes_tested') AS bytes,
    min(value) FILTER (name = 'peers') AS peers, count(gpu) > 0 AS on_gpus
FROM measurements WHERE record IN (SELECT record FROM candidates UNION SELECT record FROM retests)
GROUP BY GROUPING SETS ((record, check_name, gpu), (record, check_name))
HAVING grouping(gpu) = 1 OR gpu NOT NULL;

CREATE TEMP TABLE head_counts AS
SELECT record, count(*) FILTER (verdict <> 'incomplete') AS gpus FROM gpus
WHERE record IN (SELECT record FROM candidates UNION SELECT record FROM retests) GROUP BY record;

-- `health` watches the whole run, so it is as long as all the run's load.
CREATE TEMP VIEW timed_checks AS
SELECT checks.*, load, if(name = 'health', load, seconds) AS length FROM checks JOIN loads USING (record);

-- What a retest must equal. A GPU whose worker died has no width, so that of its neighbours stands in.
CREATE TEMP TABLE demands AS
SELECT complaint, coalesce(k.length, 0) AS seconds, coalesce(own.bytes, whole.bytes) AS bytes,
    coalesce(own.peers, whole.peers) AS peers,
    if(device IS NULL AND part.kind NOT IN ('host-memory', 'nic'), head_counts.gpus, NULL) AS gpus
FROM candidates c
LEFT JOIN timed_checks k ON k.record = c.record AND k.name = c.check_name
LEFT JOIN widths own ON own.record = c.record AND own.check_name = c.check_name AND own.gpu = c.part.gpu
LEFT JOIN widths whole ON whole.record = c.record AND whole.check_name = c.check_name AND whole.gpu IS NULL
LEFT JOIN head_counts ON head_counts.record = c.record
WHERE severity = 'fail';

-- The parts that a run failed or left unmeasured, as culprits or as victims.
CREATE TEMP TABLE objections AS
SELECT run, severity, check_name, coalesce(on_part.node, node) AS node,
    on_part.kind, on_part.gpu, on_part.link
FROM (SELECT *, unnest(list_prepend(part, affected)) AS on_part FROM complaints WHERE NOT usable(severity));

CREATE TEMP TABLE clearances AS
SELECT complaint, min(t.time) AS cleared
FROM retests t JOIN candidates c USING (complaint) LEFT JOIN demands d USING (complaint)
JOIN timed_checks k ON k.record = t.record AND k.name = c.check_name
LEFT JOIN widths own ON own.record = t.record AND own.check_name = c.check_name AND own.gpu = t.gpu
LEFT JOIN widths whole ON whole.record = t.record AND whole.check_name = c.check_name AND whole.gpu IS NULL
LEFT JOIN head_counts ON head_counts.record = t.record
WHERE if(c.device IS NULL, k.verdict <> 'incomplete',
        gpu_verdict <> 'incomplete' AND (own.record NOT NULL OR (whole.on_gpus IS NOT true
            AND (usable(k.verdict) OR (usable(gpu_verdict) AND k.seconds = 0)))))
    AND NOT EXISTS (
        FROM objections o
        WHERE o.run = t.run AND (o.severity = 'incomplete' OR o.check_name = c.check_name)
            AND (o.node IS NULL OR o.node = t.node)
            AND CASE WHEN o.kind IN ('node', 'domain') THEN c.device IS NULL OR o.check_name = c.check_name
                WHEN c.device NOT NULL THEN o.gpu = t.gpu AND coalesce(o.link = c.part.link, true)
                ELSE o.kind = c.part.kind END
    )
    AND (k.load > 0 OR c.record NOT IN (SELECT record FROM loads WHERE load > 0))
    AND k.length >= coalesce(d.seconds, 0) * 0.999  -- shares of a duration are rounded
    AND coalesce(own.bytes, whole.bytes, 0) >= coalesce(d.bytes, 0) * 0.95  -- free memory varies
    AND coalesce(own.peers, whole.peers, 0) >= coalesce(d.peers, 0)
    AND coalesce(head_counts.gpus, 0) >= coalesce(d.gpus, 0)
GROUP BY complaint;

-- A dump that says too little takes nothing from a run or a later dump that says more.
CREATE TEMP TABLE judged AS
SELECT c.*, seconds, cleared, coalesce(d.replaced, false) AS replaced, coalesce(d.node, c.node) AS node_now,
    cleared IS NULL AND d.replaced IS NOT true AND (c.live OR severity <> 'incomplete'
        OR c.record IN (SELECT arg_max(record, recency) FROM runs GROUP BY node)) AS open
FROM candidates c
LEFT JOIN clearances USING (complaint) LEFT JOIN demands USING (complaint) LEFT JOIN devices d USING (device);

---------------------------------------------------------------------------------------------------- Standing

CREATE TEMP TABLE last_runs AS
SELECT runs.*, record NOT IN (SELECT record FROM gpus) AS saw_no_gpu FROM runs
SEMI JOIN (SELECT max(recency) AS recency FROM runs GROUP BY node) USING (recency);

-- The victims of a shared part are not qualified until it is mended.
CREATE TEMP TABLE burdens AS
SELECT complaint, device, severity FROM judged WHERE open AND device NOT NULL
UNION ALL
SELECT complaint, d.device, graded('incomplete')
FROM (SELECT *, unnest(affected) AS victim FROM judged WHERE open AND NOT usable(severity)) j
JOIN devices d ON d.device = victim.uuid AND d.node = victim.node
WHERE part.kind NOT IN ('gpu', 'link');

CREATE TEMP TABLE fleet_gpus AS
SELECT device, node, homes.rack, d.gpu, d.uuid, d.pci, d.name, d.vbios, d.driver, d.platform, d.record,
    least(d.verdict, burden, if(saw_no_gpu AND r.verdict = 'incomplete', r.verdict, NULL)) AS verdict
FROM devices d JOIN last_runs r USING (node) LEFT JOIN homes USING (node)
LEFT JOIN (SELECT device, min(severity) AS burden FROM burdens GROUP BY device) USING (device)
WHERE NOT replaced;

CREATE TEMP TABLE fleet_nodes AS
SELECT node, homes.rack, platform, record, time, last_tested, coalesce(host_out, false) AS host_out,
    least(verdict, of_findings, of_gpus) AS verdict
FROM last_runs LEFT JOIN homes USING (node)
LEFT JOIN (
    SELECT node_now AS node, min(severity) AS of_findings,
        bool_or(severity = 'fail' AND (action = 'reboot' OR part.kind NOT IN ('gpu', 'link'))) AS host_out
    FROM judged WHERE open GROUP BY node_now
) USING (node)
LEFT JOIN (SELECT node, min(verdict) AS of_gpus FROM fleet_gpus GROUP BY node) USING (node)
LEFT JOIN (
    SELECT node, max(time) AS last_tested FROM runs
    WHERE loaded AND done AND verdict <> 'incomplete' GROUP BY node
) USING (node);

-- A rack's last verdict counts only where it is worse than its nodes', which may have been retested alone.
CREATE TEMP TABLE fleet_racks AS
WITH of_runs AS (
    SELECT rack, arg_max(record, time) AS record, arg_max(size, time) AS size,
        arg_max(platform, time) AS platform,
        arg_max_null(if(verdict < coalesce(nodes_verdict, 'pass'), verdict, graded('pass')), time) AS verdict
    FROM rack_runs GROUP BY rack
), of_nodes AS (
    SELECT rack, min(verdict) AS verdict FROM fleet_nodes WHERE rack NOT NULL GROUP BY rack
), of_findings AS (
    SELECT rack, min(severity) AS verdict FROM judged WHERE open GROUP BY rack
), of_gpus AS (
    SELECT g.rack, count(*) FILTER (usable(g.verdict) AND NOT host_out) AS good
    FROM fleet_gpus g JOIN fleet_nodes USING (node) GROUP BY g.rack
)
SELECT rack, record, least(of_runs.verdict, of_nodes.verdict, of_findings.verdict) AS verdict,
    coalesce(size, max(size) OVER (PARTITION BY platform)) AS slice_size,
    coalesce(good, 0) AS good_gpus,
    good_gpus >= slice_size AND of_findings.verdict IS DISTINCT FROM 'fail' AS serves
FROM of_runs FULL JOIN of_nodes USING (rack)
LEFT JOIN of_findings USING (rack) LEFT JOIN of_gpus USING (rack);

-- One row for each part and code: its worst and latest finding, with the longest run that found it.
CREATE TEMP TABLE open_findings AS
SELECT complaint, record, severity, code, action, message, check_name, evidence, affected,
    if(device IS NULL, struct_update(part, node := node_now),
        struct_update(part, node := d.node, gpu := d.gpu, pci := d.pci, uuid := d.uuid)) AS part,
    device, node_now AS node, coalesce(homes.rack, j.rack) AS rack, j.time AS last_seen,
    min(j.time) OVER alike AS since, max(seconds) OVER alike AS seconds,
    arg_max_null(command, (seconds, j.time)) FILTER (severity = 'fail') OVER alike AS command
FROM judged j JOIN (SELECT record, command FROM records) USING (record)
LEFT JOIN (SELECT device, node, gpu, pci, uuid FROM devices) d USING (device)
LEFT JOIN homes ON homes.node = node_now
WHERE open  -- a victim's note adds nothing to its cause
    AND (code = 'affected' AND homes.rack IN (SELECT rack FROM judged WHERE open)) IS NOT true
WINDOW alike AS (PARTITION BY subject, code)
QUALIFY row_number() OVER (PARTITION BY subject, code ORDER BY severity, complaint DESC) = 1;
