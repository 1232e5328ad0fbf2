"""Files that a release wrote open whole for ever. The samples beside this file are never rewritten."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

import burnin as package
from burnin import Record, read_record
from tests.support import ROOT, burnin, burnin_json, stored

HERE = Path(__file__).parent
SCHEMA = json.loads((ROOT / "docs/record.schema.json").read_text())


def within(old, new):
    """Whether `new` still has all that `old` has."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new


@pytest.mark.parametrize("kind", ["node", "rack", "scrub", "inspect"])
def test_a_format_1_record_opens_whole(kind):
    path = HERE / "records-1" / f"{kind}.json"
    written = json.loads(path.read_text())
    jsonschema.validate(written, SCHEMA)
    assert (written["kind"], within(written, json.loads(read_record(path).to_json()))) == (kind, True)


def test_format_1_records_still_feed_the_fleet_commands(results):
    shutil.copytree(HERE / "records-1", results)
    summary = burnin_json("fleet", "summary", "--simulated")
    assert (summary["unreadable"], summary["racks"]["fail"], summary["gpus"]["fail"]) == ([], 1, 2)
    assert burnin_json("fleet", "summary")["nodes"]["fail"] == 1
    assert burnin_json("score", "--simulated")["devices"][0]["reasons"]
    assert "link 7" in burnin("ticket", "node00", "--simulated").stdout
    assert "only with --simulated" in burnin("ticket", "node00").stderr


def test_a_sites_profile_and_platform_still_load():
    files = ("--profile", HERE / "profile-1.toml", "--simulate", HERE / "platform-1.toml")
    assert burnin_json("run", *files)["verdict"] == "pass"


def test_the_published_schema_has_every_key_and_fits_new_records(results):
    def keys(schema):
        return {
            name: [*model.get("properties", ())] for name, model in (schema["$defs"] | {"": schema}).items()
        }

    assert keys(SCHEMA) == keys(Record.model_json_schema())
    burnin("rack", "--simulate=hgx-b200", "--inject=switch-noisy", "--inject=hbm-stuck")
    for record in stored(results):
        jsonschema.validate(record, SCHEMA)


def test_every_exported_name_loads():
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
