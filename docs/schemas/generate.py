"""Write the JSON Schemas in this folder from the records that they describe."""

import json
from pathlib import Path

from tersely.audit.findings import Audit
from tersely.core.results import Metrics, Preflight, Sample, Summary
from tersely.models.base import Card
from tersely.models.ledger import Call
from tersely.training.recipe import Recipe

RECORDS = {
    "summary": Summary,
    "sample": Sample,
    "metrics": Metrics,
    "recipe": Recipe,
    "card": Card,
    "preflight": Preflight,
    "audit": Audit,
    "call": Call,
}
SCHEMAS = {name: record.model_json_schema() for name, record in RECORDS.items()}

if __name__ == "__main__":
    for name, schema in SCHEMAS.items():
        Path(__file__).with_name(f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")
