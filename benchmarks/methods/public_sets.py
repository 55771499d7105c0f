"""Turn a published test set into a data file. docs/results.md says where each is from."""

import argparse
import csv
import json
from pathlib import Path

from tersely.data.tables import write_records


def countdown(text: str) -> list[str]:
    inputs = (json.loads(line)["input"].rpartition(",") for line in text.splitlines())
    return [f"{numbers} -> {target}" for numbers, _, target in inputs]


def game24(text: str) -> list[str]:
    return [
        f"{row['Puzzles']} -> 24"
        for row in csv.DictReader(text.splitlines())
        if 900 < int(row["Rank"]) <= 1000
    ]


def npuzzle(text: str) -> list[str]:
    return [" ".join(row[1:10]) + " -> 0 1 2 3 4 5 6 7 8" for row in csv.reader(text.splitlines()[1:])]


READERS = {reader.__name__: reader for reader in (countdown, game24, npuzzle)}

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("kind", choices=READERS)
arguments.add_argument("file", type=Path)
arguments.add_argument("out", type=Path)
options = arguments.parse_args()
write_records(options.out, [{"problem": each} for each in READERS[options.kind](options.file.read_text())])
