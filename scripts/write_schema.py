"""Publish the record's JSON Schema."""

import json
from pathlib import Path

from burnin import Record

schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Record.model_json_schema()
(Path(__file__).parents[1] / "docs/record.schema.json").write_text(json.dumps(schema, indent=1) + "\n")
