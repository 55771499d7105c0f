"""`grade` against published labels, and against math-verify for speed. docs/grading.md names the files."""

import argparse
import csv
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

import tersely

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("data", type=Path, help="the folder that holds gsm8k/, math/, game24/ and traces/")
data = arguments.parse_args().data

Row = dict[str, Any]  # a data file's fields, and `right`: the published label


def processor_time() -> float:
    """Of this process and of the one that runs math-verify, so that a busy machine changes little."""
    workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + workers


def lines(name: str) -> list[Row]:
    return [json.loads(line) for line in (data / name).read_text().splitlines()]


def trace_file(name: str) -> Any:
    return json.loads((data / "traces" / f"{name}.json").read_text())


def gsm8k() -> Iterator[Row]:
    for row in lines("gsm8k/model_solutions_first660.jsonl"):
        for each in (value for value in row.values() if isinstance(value, dict)):
            given = {"problem": row["question"], "answer": row["ground_truth"]}
            yield given | {"response": each["solution"], "right": each["is_correct"]}


def game24() -> Iterator[Row]:
    puzzles = list(csv.DictReader((data / "game24/24.csv").read_text().splitlines()))
    for row in trace_file("gpt4_game24_100samples"):
        for text, info in zip(row["ys"], row["infos"], strict=True):
            yield {
                "problem": puzzles[row["idx"]]["Puzzles"] + " -> 24",
                "response": text,
                "right": info["r"] == 1,
            }


def gym(name: str) -> Iterator[Row]:
    for row in trace_file(name)["results"]:
        for each in row["completions"]:
            response = each["full_model_response"] or ""
            yield {"problem": row["question"], "response": response, "right": each["score"] == 1}


def blocksworld() -> Iterator[Row]:
    for row in trace_file("r1_blocksworld_3")["instances"]:
        yield {"problem": row["query"], "response": row["llm_raw_response"], "right": row["llm_correct"]}


def check(title: str, task: str, rows: list[Row]) -> float:
    """Print every disagreement with its reason, and return the seconds that grading took."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rows.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
        began = processor_time()
        graded = tersely.grade(path, task=task).rows
        seconds = processor_time() - began
    apart = [
        (n, ours)
        for n, (ours, row) in enumerate(zip(graded, rows, strict=True))
        if (ours.status == "correct") != row["right"]
    ]
    print(f"{title}: agrees on {len(rows) - len(apart):,} of {len(rows):,} in {seconds:.2f} s")
    for number, ours in apart:
        print(
            f"  row {number + 1} is {ours.status}: {ours.reason}. It ends {rows[number]['response'][-70:]!r}"
        )
    return seconds


def math_verify(rows: list[Row]) -> float:
    from math_verify import parse, verify

    verify(parse("1"), parse("$x$"))  # its imports and first parse are left out of the time
    began = processor_time()
    agreed = sum(
        verify(parse(row["answer"].rpartition("A:")[2]), parse(row["response"])) == row["right"]
        for row in rows
    )
    print(f"math-verify: agrees on {agreed:,} in {(seconds := processor_time() - began):.2f} s")
    return seconds


# As for math-verify, imports and a first call are left out of the time.
check(
    "Warm-up",
    "math",
    [{"problem": f"{n} + 0", "answer": n, "response": f"{n}", "right": True} for n in (1, 2)],
)
ours = check("GSM8K", "math", solutions := list(gsm8k()))
print(f"tersely is {math_verify(solutions) / ours:.1f} times as fast")
check(
    "MATH-500",
    "math",
    [row | {"response": row["solution"], "right": True} for row in lines("math/math500.jsonl")],
)
check("GPT-4, Game of 24", "game-of-24", list(game24()))
check("Llama 3.3, puzzle24", "gym:puzzle24", list(gym("llama33_70b_puzzle24")))
check("Sonnet 4, countdown", "gym:countdown", list(gym("sonnet4_countdown")))
check("Sonnet 4, word ladder", "gym:word_ladder", list(gym("sonnet4_word_ladder")))
check("DeepSeek-R1, Blocksworld", "blocksworld", list(blocksworld()))
