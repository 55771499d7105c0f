import json
from pathlib import Path

import pytest
from filelock import FileLock

import tersely
from tersely.data.atomic import PARTIAL
from tersely.data.runs import LOCK


def log(path, answer=8):
    thought = f"So the answer is {answer}.\n\nWait, let me check it."
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(
        json.dumps({"problem": "?", "answer": answer, "reasoning": thought, "response": answer})
    )
    return path


def folder(*logs, **options):
    return Path(tersely.audit(*logs, **options).report).parent


def test_other_inputs_get_another_default_folder():
    monday, tuesday = log("mon/log.jsonl"), log("tue/log.jsonl")
    first = folder(monday, export=True)
    others = [folder(tuesday), folder(monday, tuesday), folder(monday, task="exact")]
    assert (first, folder(monday), folder(tuesday)) == (Path("runs/audit-log"), first, others[0])
    assert len({first, *others, folder(log(monday, 9))}) == 5 and (first / "pruned.jsonl").exists()


def test_a_named_folder_is_replaced_whole_or_not_at_all():
    out = folder(log("a.jsonl"), export=True, out="out")
    Path("bad.jsonl").write_text("oops\n")
    for place in (out, "new"):
        with pytest.raises(tersely.InputError):
            folder("bad.jsonl", out=place)
    assert (out / "pruned.jsonl").exists() and not Path("new").exists()
    folder(log("b.jsonl", 9), out=out)
    assert [file.name for file in out.glob("*.jsonl")] == ["problems.jsonl"]


def test_one_audit_at_a_time():
    out = folder(log("a.jsonl"))
    with FileLock(out / LOCK), pytest.raises(tersely.InputError, match="another audit is using"):
        folder("a.jsonl", out=out)


@pytest.mark.parametrize("litter", [".DS_Store", "Thumbs.db", f"pairs.jsonl{PARTIAL}"])
def test_litter_does_not_block_the_next_audit(litter):
    (out := Path("runs/audit-a")).mkdir(parents=True)
    (out / litter).touch()
    assert folder(log("a.jsonl")) == out and not list(out.glob(f"*{PARTIAL}"))


def test_someones_own_file_is_not_replaced():
    with pytest.raises(tersely.InputError, match="holds other files"):
        folder(log("a.jsonl"), out=Path(log("mine/problems.jsonl")).parent)
