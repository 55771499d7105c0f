"""Write records as JSONL, JSON, CSV or Parquet."""

import csv
import json
from pathlib import Path
from typing import Any

from tersely.core.errors import InputError
from tersely.data.atomic import atomic

WRITABLE = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


def require_format(path: Path) -> str:
    if path.suffix.lower() not in WRITABLE:
        raise InputError(f"cannot tell the format of {path}; its name must end in {', '.join(WRITABLE)}")
    return path.suffix.lower()


def write_records(path: Path, records: list[dict[str, Any]]) -> None:
    suffix = require_format(path)
    with atomic(path) as partial:
        if suffix == ".parquet":
            from pyarrow import Table, parquet  # slow to import

            parquet.write_table(Table.from_pylist(records), partial)
            return
        with partial.open("w", encoding="utf-8", newline="") as stream:
            if suffix in (".csv", ".tsv"):
                writer = csv.DictWriter(stream, records[0], delimiter="\t" if suffix == ".tsv" else ",")
                writer.writeheader()
                writer.writerows(records)
            elif suffix == ".json":
                json.dump(records, stream, indent=2)
            else:
                stream.writelines(json.dumps(record) + "\n" for record in records)
