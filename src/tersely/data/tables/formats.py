"""One reader for each kind of file. It yields records, and knows nothing of what they mean."""

import csv
import io
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tersely.core.errors import InputError
from tersely.core.progress import note
from tersely.data.tables.columns import GOLDS, NAMES, cell_text, field_name, is_unicode
from tersely.data.tables.paths import columns_in

Records = Iterator[tuple[str, Any]]  # each with its place in the file

COMPRESSED = (".gz", ".zst", ".bz2", ".xz")
# Unicode, and the code pages that Excel saves in. Among all the others, a short file is often misread.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "gb18030", "cp932", "cp949"]
HEADER_WITHIN = 20  # lines
# These lists of objects belong to one record, so they are not a file's records.
OWN_LISTS = ("choices", "output", "content", "candidates")
BOMS = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"  # the bytes of byte order marks and of blank space

DECIMAL_COMMA = re.compile(r"[-−]?(?:\d+|\d{1,3}(?:[.\s]\d{3})+),\d+(?:[eE][-+]?\d+)?(?:\s?[%€])?")
THOUSANDS = re.compile(r"[-−]?[1-9]\d{0,2},\d{3}")
# A number that only those who write decimals with a point would write, which 12.500 is not.
DECIMAL_POINT = re.compile(r"[-−]?(?:(?![1-9]\d{0,2}\.\d{3}$)[\d,]*\.\d+|\d+(?:,\d{3}){2,})")
ACCOUNTED = r"[$€£]?(?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+)?"
ACCOUNTING_NEGATIVE = re.compile(rf"[$€£]?\({ACCOUNTED}\)|{ACCOUNTED}-")


@dataclass(frozen=True)
class Reading:
    source: str
    prefix: str  # names the file, where the source has several
    fields: Mapping[str, str]
    broken: Callable[[str], None] | None

    def fault(self, fault: str, fatal: bool = True) -> None:
        if self.broken:
            self.broken(self.prefix + fault)
        elif fatal:
            raise ValueError(fault)
        else:
            note(f"left out {self.source}, {self.prefix}{fault}")

    def columns(self, *fields: str) -> set[str]:
        """The names that these fields' columns may have."""
        named = (column for field in fields for column in columns_in(self.fields.get(field, "")))
        return {*(name for field in fields for name in NAMES[field]), *map(field_name, named)} - {""}


def format_of(path: Path) -> str | None:
    suffix = (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()
    return suffix if suffix in FORMATS else None


def read_file(path: Path, reading: Reading) -> Records:
    from fsspec.implementations.local import LocalFileSystem  # slow to import

    if not (suffix := format_of(path)):
        raise InputError(f"cannot tell the format of {path}; its name must end in {', '.join(FORMATS)}")
    try:
        with LocalFileSystem().open(path, "rb", compression="infer") as stream:
            for place, record in FORMATS[suffix](stream, reading):
                yield reading.prefix + place, {"id": path.stem} | record if suffix == ".pddl" else record
    except Exception as error:  # each decompressor and parser has kinds of its own
        raise InputError(f"cannot read {reading.source}: {reading.prefix}{error}") from None


def _json_text(stream: IO[bytes]) -> IO[str]:
    """JSON is always Unicode. A byte that is not is kept, so that its line can be named."""
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, "surrogateescape" if "8" in encoding else "replace")


def _json_lines(stream: IO[bytes], reading: Reading) -> Records:
    is_array = stream.read(8).lstrip(BOMS).startswith(b"[")  # under the wrong suffix
    stream.seek(0)
    return _json(stream, reading) if is_array else _lines(_json_text(stream), reading)


def _lines(lines: Iterable[str], reading: Reading) -> Records:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            if number > 1 and line.startswith("{") and not line.endswith(("\n", "}")):
                reading.fault(f"line {number} breaks off at the end of the file", fatal=False)
            else:
                reading.fault(
                    f"line {number} is not JSON ({getattr(error, 'msg', error)}); mend or remove it"
                )
            continue
        if is_unicode(line):
            yield f"line {number}", record
        else:
            reading.fault(f"line {number} is not UTF-8, as JSON must be; save the file as UTF-8")


def _json(stream: IO[bytes], reading: Reading) -> Records:
    text = _json_text(stream).read()
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ValueError(f"line {error.lineno} is not JSON ({error.msg}); mend it") from None
        yield from _lines(io.StringIO(text), reading)
        return
    if not is_unicode(text):
        raise ValueError("it is not UTF-8, as JSON must be; save it as UTF-8")
    if isinstance(data, dict):
        tables = {key: value for key, value in data.items() if _holds_records(data, key)}
        data = next(iter(tables.values())) if len(tables) == 1 else tables.get("samples", data)
    for number, record in enumerate(data if isinstance(data, list) else [data], 1):
        yield f"item {number}", record


def _holds_records(data: dict[str, Any], key: str) -> bool:
    """Whether it is the file's list of records, and not the messages or the replies of its one record."""
    if key in OWN_LISTS or not (
        isinstance(items := data[key], list) and items and isinstance(items[0], dict)
    ):
        return False
    is_chat = items[0].keys() & {"role", "from", "parts"}
    return bool(items[0].keys() & NAMES["problem"] or not (is_chat or data.keys() & NAMES["problem"]))


def _text(stream: IO[bytes]) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(
        stream.read(), cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # They are ranked by how much they look like prose, which formulas in UTF-8 do not.
    match = min(matches, key=lambda each: "utf_8" not in each.could_be_from_charset, default=None)
    if match is None:
        raise ValueError("it is not text in a known encoding; save it as UTF-8")
    return str(match)


def _csv(stream: IO[bytes], reading: Reading) -> Records:
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(_text(stream), newline=None).readlines()
    splits = [
        (index, delimiter, [cell.strip(' "\n') for cell in line.split(delimiter)])
        for index, line in enumerate(lines[:HEADER_WITHIN])
        for delimiter in ";,\t|"
        if delimiter in line or delimiter == ";"  # a lone column's cells may well hold commas
    ]
    if (best := _header([cells for _, _, cells in splits], reading)) is None:
        raise ValueError(NO_HEADER)
    skipped, delimiter, _ = splits[best]
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(f"line {skipped + reader.line_num}", cells) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"line {skipped + reader.line_num}: {error}") from None
    return _table(rows, delimiter, reading)


def _workbook(stream: IO[bytes], reading: Reading) -> Records:
    from python_calamine import CalamineWorkbook

    book, tables = CalamineWorkbook.from_filelike(stream), {}
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        rows = [(f"row {number}", list(map(cell_text, cells))) for number, cells in enumerate(sheet, 1)]
        if (start := _header([cells for _, cells in rows[:HEADER_WITHIN]], reading)) is not None:
            tables[name] = rows[start:]
    if len(tables) > 1:
        raise ValueError(f"the sheets {' and '.join(tables)} each hold data; save the one you mean by itself")
    if not tables:
        raise ValueError(NO_HEADER)
    return _table(tables.popitem()[1], "", reading)


NO_HEADER = "no header names a 'problem' column; add one, or pass --field problem=COLUMN"


def _header(rows: Sequence[Sequence[str]], reading: Reading) -> int | None:
    """The first of the rows that hold the most known column names. It may have a title above it."""
    headings = reading.columns("problem", "messages", "response", "answer", *reading.fields.keys() & NAMES)
    known = [len(headings.intersection(map(field_name, cells))) for cells in rows]
    return known.index(max(known)) if any(known) else None


def _table(rows: Sequence[tuple[str, list[str]]], delimiter: str, reading: Reading) -> Records:
    (place, header), *body = rows
    names = list(map(field_name, header))
    if twice := [name for name in names if name and header.count(header[names.index(name)]) > 1]:
        raise ValueError(f"{place}: two columns are named {twice[0]!r}")
    for gold in map(names.index, reading.columns(*GOLDS).intersection(names)):
        _refuse_unclear_numbers(
            {place: cells[gold].strip() for place, cells in body if cells[gold:]}, delimiter
        )
    for place, cells in body:
        if any(cell.strip() for cell in cells[len(header) :]):
            reading.fault(f"{place}: more cells than columns; put quotes round any that holds {delimiter!r}")
        elif any(cell.strip() for cell in cells) and cells != header:
            yield place, dict(zip(header, cells + [""] * len(header), strict=False))


def _refuse_unclear_numbers(column: Mapping[str, str], delimiter: str) -> None:
    """A spreadsheet writes numbers in its owner's manner. One decimal point shows what the commas are not."""
    has_points = delimiter != ";" and any(map(DECIMAL_POINT.fullmatch, column.values()))
    for place, cell in column.items():
        if ACCOUNTING_NEGATIVE.fullmatch(cell):
            raise ValueError(
                f"{place}: {cell!r} may be a negative number; write those with a minus sign first"
            )
        if DECIMAL_COMMA.fullmatch(cell) and not (
            has_points or (delimiter == "," and THOUSANDS.fullmatch(cell))
        ):
            raise ValueError(
                f"{place}: {cell!r} may hold a decimal comma; write decimals with a point, thousands with no "
                "comma, and a list with a space after the comma"
            )


def _parquet(stream: IO[bytes], reading: Reading) -> Records:
    from pyarrow import parquet  # slow to import

    batches = parquet.ParquetFile(stream).iter_batches(batch_size=256)
    for number, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
        yield f"row {number}", record


def _inspect_archive(stream: IO[bytes], reading: Reading) -> Records:
    """A zip file with one member for each sample, which may be compressed with Zstandard."""
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile

    with zipfile.ZipFile(stream) as archive:
        for name in dict.fromkeys(archive.namelist()):  # a sample that was retried is there twice
            if name.startswith("samples/") and name.endswith(".json"):
                yield name, json.loads(archive.read(name))


def _pddl(stream: IO[bytes], reading: Reading) -> Records:
    if ":action" not in (text := _text(stream)).lower():  # a domain's file is passed over
        yield "problem 1", {"problem": text, "task": "blocksworld"}


FORMATS: dict[str, Callable[[IO[bytes], Reading], Records]] = {
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    ".json": _json,
    **dict.fromkeys((".csv", ".tsv"), _csv),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), _workbook),
    ".parquet": _parquet,
    ".eval": _inspect_archive,
    ".pddl": _pddl,
}
