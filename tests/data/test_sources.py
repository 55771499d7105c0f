import gzip
import json
import subprocess
import sys

import datasets
import fsspec
import openpyxl
import pandas as pd
import pytest

import tersely
from tersely import InputError
from tersely.data import source_digest, source_files, source_name
from tersely.data.rows import read_rows

RECORDS = [
    {"problem": "Janet’s café takes £3 – twice?", "answer": 6, "response": "6", "tokens": 1200},
    {"problem": "Half of 5?", "answer": 2.5, "response": "3", "tokens": None},
]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
CSV = "problem,answer,response,tokens\nJanet’s café takes £3 – twice?,6,6,1200\nHalf of 5?,2.5,3,\n"
READ = [(RECORDS[0]["problem"], "6", "6", 1200), ("Half of 5?", "2.5", "3", None)]


def read(source):
    return [
        (row.problem.start, row.answer, row.response, row.trajectory.usage.completion_tokens)
        for row in read_rows(source, None)
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_in_any_of_excels_encodings(tmp_path, encoding):
    (path := tmp_path / "a.csv").write_text(CSV, encoding=encoding)
    assert read(path) == READ


@pytest.mark.parametrize("text", ["√2 ≈ 1.41 → ∑ x² ≤ ½ ⇒ θ", "¿×÷§¶°±·¬? ÿþ", "答案 ответ 🙂 é", "é"])
def test_utf8_is_never_taken_for_a_code_page(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(f"problem\n{text}\n", encoding="utf-8")
    assert read(path)[0][0] == text


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst", "a.json.gz", "a.csv.zst"])
def test_compressed_files(tmp_path, name):
    with fsspec.open(tmp_path / name, "wt", compression="infer", encoding="utf-8") as stream:
        stream.write(CSV if "csv" in name else JSONL)
    assert read(tmp_path / name) == READ and source_name(tmp_path / name) == "a"


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("sums")
    for cells in [["Results"], [], list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]:
        sheet.append(cells)
    book.save(path := tmp_path / "a.xlsx")
    assert read(path) == READ
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="each hold data"):
        read(path)


def test_a_folder_and_a_glob(tmp_path):
    (folder := tmp_path / "sums").mkdir()
    first, second = JSONL.splitlines(keepends=True)
    (folder / "1.jsonl").write_text(first, encoding="utf-8")
    (folder / "2.jsonl.gz").write_bytes(gzip.compress(second.encode()))
    for litter in ("README.md", "._1.jsonl"):
        (folder / litter).write_text("no data")
    for source in (folder, f"{folder}/*.jsonl*", f"{tmp_path}/**/?.json*"):
        assert read(source) == READ and [file.name for file in source_files(source)] == [
            "1.jsonl",
            "2.jsonl.gz",
        ]
    assert source_name(f"{folder}/*.jsonl") == source_name(folder) == "sums"
    before = source_digest(folder)
    (folder / "3.jsonl").write_text("oops\n")
    assert source_digest(folder) != before
    with pytest.raises(InputError, match=r"3\.jsonl, line 1"):
        read(folder)
    with pytest.raises(InputError, match="holds no file"):
        read(f"{folder}/*.csv")


@pytest.mark.parametrize("text", [JSONL, CSV, json.dumps(RECORDS, indent=1)], ids=["jsonl", "csv", "json"])
def test_stdin(text):
    command = [sys.executable, "-m", "tersely", "grade", "-", "--json"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    assert json.loads(done.stdout)["counts"] == {"correct": 1, "wrong": 1}


@pytest.mark.parametrize("make", [list, iter, pd.DataFrame, datasets.Dataset.from_list])
def test_tables_in_memory(make):
    assert read(make(RECORDS)) == READ
    assert tersely.grade(make(RECORDS)).accuracy == tersely.audit(make(RECORDS)).accuracy == 0.5


def test_arrays_in_a_data_frame_are_lists():
    chat = [{"role": "user", "content": "1 + 1?"}, {"role": "assistant", "content": "2"}]
    frame = datasets.Dataset.from_list([{"messages": chat, "answer": 2}]).to_pandas()
    assert read(frame) == [("1 + 1?", "2", "2", None)]


@pytest.mark.parametrize("source", [{"problem": ["?"]}, 7, None])
def test_anything_else_is_refused(source):
    with pytest.raises(InputError, match="a list of dicts"):
        tersely.grade(source)


def test_a_last_line_that_breaks_off_is_named_and_left_out(tmp_path, capsys):
    (path := tmp_path / "a.jsonl").write_bytes((JSONL + '{"problem": "3 ×').encode()[:-1])
    assert read(path) == READ and "line 3 breaks off" in capsys.readouterr().err
