"""Write the JSON Schemas in this folder from the records that they describe."""

import json
from pathlib import Path

from tersely.audit.findings import Audit
from tersely.core.results import Metrics, Preflight, Rollout, Sample, Summary
from tersely.inference.cache import Call
from tersely.models.metadata import ModelMetadata
from tersely.training.methods import STAGES
from tersely.training.recipe import Recipe

RECORDS = {
    "summary": Summary,
    "sample": Sample,
    "metrics": Metrics,
    "recipe": Recipe,
    "card": ModelMetadata,
    "preflight": Preflight,
    "audit": Audit,
    "call": Call,
    "rollout": Rollout,
}


def stage_schema(kind: str) -> dict:
    """A recipe writes the keys of a stage's parts beside its own."""
    schema = STAGES[kind].model_json_schema()
    parts, keys = schema.pop("$defs"), schema["properties"]
    for name, default in STAGES[kind].parts().items():
        del keys[name]
        own = parts[type(default).__name__]["properties"]
        keys |= {key: each | {"default": getattr(default, key)} for key, each in own.items()}
    keys["kind"] = {"const": kind}
    return schema


SCHEMAS = {name: record.model_json_schema() for name, record in RECORDS.items()}
del SCHEMAS["recipe"]["$defs"]["OptimizerConfig"]
SCHEMAS["recipe"]["$defs"]["Stage"] = {"oneOf": list(map(stage_schema, STAGES))}

if __name__ == "__main__":
    for name, schema in SCHEMAS.items():
        Path(__file__).with_name(f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")
