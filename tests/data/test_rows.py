import json

import pytest

import tersely
from tersely import InputError
from tersely.core.trajectory import Trajectory
from tersely.data.rows import Row, read_rows
from tersely.data.tables.writing import WRITABLE, write_records
from tersely.tasks import load_task

TASK = load_task("game-of-x")
RECORDS = [{"problem": "2 3 -> 6", "response": "so,\n2*3"}, {"problem": "4 5 -> 9", "response": "4+5"}]
ROWS = [Row(TASK, TASK.read_problem(r["problem"]), trajectory=Trajectory.of(r["response"])) for r in RECORDS]
CSV = 'problem,response\n2 3 -> 6,"so,\n2*3"\n4 5 -> 9,4+5\n'
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


def read(tmp_path, name, text, fields=None, responses=True):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_rows(tmp_path / name, TASK, fields, needs=["response"] * responses)


@pytest.mark.parametrize("suffix", WRITABLE)
def test_every_format_round_trips(tmp_path, suffix):
    write_records(tmp_path / f"a{suffix}", RECORDS)
    assert read_rows(tmp_path / f"a{suffix}", TASK, needs=["response"]) == ROWS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", 'Problem; Response \n2 3 -> 6;"so,\n2*3"\n;\n\n4 5 -> 9;4+5'),
        ("a.csv", "My results, 2026\n\n" + CSV),
        ("a.csv", CSV.replace("problem,response", "Question,COMPLETION")),
        ("a.csv", 'puzzle,target,output\n"2, 3",6,"so,\n2*3"\n4 5,9,4+5\n'),
        ("a.jsonl", "\ufeff\n" + JSONL.replace("}\n", "}\r\n\r\n")),
        (
            "a.csv",
            CSV.replace(",response", "\tresponse").replace("6,", "6\t").replace("9,", "9\t").encode("utf-16"),
        ),
        ("a.jsonl", JSONL.encode("utf-16")),
        ("a.json", JSONL),
        ("a.jsonl", json.dumps(RECORDS, indent=1)),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text):
    assert read(tmp_path, name, text) == ROWS


def test_a_single_column_of_problems(tmp_path):
    rows = read(tmp_path, "a.csv", "problem\n2, 3 -> 6\n4 5 -> 9\n", responses=False)
    assert [row.problem for row in rows] == [row.problem for row in ROWS]


def test_other_names_can_be_mapped(tmp_path):
    text = CSV.replace("problem,response", "The Query,said")
    assert read(tmp_path, "a.csv", text, {"problem": "The Query", "response": "said"}) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", JSONL + "{oops\n", "line 3 is not JSON"),
        ("a.jsonl", JSONL + '{"problem": "1 1 -> 7", "response": ""}', "line 3: .* unsolvable"),
        ("a.jsonl", '{"text": "2 3 -> 6"}', "--field problem="),
        ("a.jsonl", '{"problem": "2 3 -> 6"}', "--field response="),
        ("a.jsonl", "", "no rows"),
        ("a.json", "[1]", "item 1"),
        ("a.csv", "", "no header"),
        ("a.csv", CSV + "2 3 -> 6,a,b\n", "line 5: more cells"),
        ("a.csv", CSV + '2 3 -> 6,"never closed\n4 5 -> 9,4+5\n', "line 6"),
        ("a.jsonl", JSONL.replace("so", "é").encode("cp1252"), "line 1 is not UTF-8"),
        ("a.jsonl.gz", JSONL, "cannot read"),
        ("a.parquet", "not parquet", "cannot read"),
        ("a.xlsx", "", "cannot read"),
        ("a.docx", "", "must end in"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text)


def test_numbers_as_spreadsheets_and_data_frames_write_them(tmp_path):
    golds = ["1 234.5", "1\u202f234.5", "1,234.5", "1.2345e+03"]
    write_records(
        path := tmp_path / "a.csv",
        [{"problem": "?", "answer": g, "response": "1234.5", "tokens": 3.0} for g in golds],
    )
    assert tersely.grade(path).counts == {"correct": 4}
    assert {row.trajectory.usage.completion_tokens for row in read_rows(path, None)} == {3}
    for unclear in ("1.234,5", "1 234,5"):
        path.write_text(f"problem;answer\nHow much?;{unclear}\n")
        with pytest.raises(InputError, match="decimal comma"):
            read_rows(path, None)
