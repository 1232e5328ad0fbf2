import re
import time

import pytest

pytestmark = pytest.mark.gpu


def test_a_snapshot_has_plausible_units(machine, identity, gpu):
    snapshot = machine.monitor(identity.index).snapshot()
    print(snapshot.model_dump_json(exclude_none=True))
    assert (snapshot.lost, snapshot.identity) == (False, identity)
    assert re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", identity.pci)
    assert snapshot.memory_total > gpu.free()
    assert 5 < snapshot.sample.watts < 1.5 * snapshot.power_limit < 5000
    assert 5 < snapshot.sample.temperature < 110
    assert 100 < snapshot.sample.sm_mhz < 5000
    assert not snapshot.ecc or "corrected" in snapshot.counters


def test_active_links_have_a_speed_a_byte_count_and_error_counters(machine, identity):
    active = [
        link for link in machine.monitor(identity.index).snapshot().links or () if link.state == "active"
    ]
    if not active:
        pytest.skip("this GPU has no active NVLink")
    assert all(10 < link.speed < 250 and link.rx_bytes is not None for link in active)
    assert all("recoveries" in link.counters for link in active)


def test_watching_gathers_samples_and_no_xid(machine, identity):
    monitor = machine.monitor(identity.index)
    monitor.watch()
    samples, deadline = [], time.monotonic() + 20
    while len(samples) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
        samples += monitor.samples()
    assert len(samples) >= 2
    assert not monitor.xids()
