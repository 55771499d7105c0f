"""Run folders as version 0.4.0 wrote them."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import tersely
from tersely.data.runs import Run

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture(autouse=True)
def copies(in_a_folder_of_its_own):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)


def problems(run, name):
    return [sample.problem for sample in Run(Path(run)).samples(name)]


def test_a_finished_run_opens_and_its_model_keeps_its_test_split():
    stored = Run(Path("finished")).summary()
    assert tersely.train("finished/config.toml", out="finished") == stored
    assert "second" in tersely.report(["finished", "evaluation"]).read_text()
    tersely.eval("finished", limit=4, out="again")
    assert problems("again", "single") == problems("finished", "second")


def test_an_unfinished_run_resumes_to_the_weights_of_an_unbroken_one(capsys):
    with pytest.raises(tersely.InputError, match=r"resume it with: tersely train unfinished/config\.toml"):
        tersely.train("recipe.toml", out="unfinished")  # its second stage would now start from the first
    tersely.train("unfinished/config.toml", out="unfinished")
    assert "second: resuming at update 3" in capsys.readouterr().err
    assert problems("unfinished", "second") == problems("finished", "second")
    weights = (load_file(f"{run}/models/second/model.safetensors") for run in ("unfinished", "finished"))
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


def test_an_evaluations_old_calls_are_not_mixed_with_new_ones(mock, questions):
    calls = Path("evaluation/calls.jsonl").read_bytes()
    with pytest.raises(tersely.InputError, match="old results cannot be mixed with new ones"):
        tersely.eval(mock().url, data=questions, out="evaluation")
    assert Path("evaluation/calls.jsonl").read_bytes() == calls
    assert tersely.audit("evaluation").traces == 6
