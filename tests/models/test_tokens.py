import random

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import tersely
from tersely.core.decoding import Decoding
from tersely.models.base import Card, Request
from tersely.models.local import LocalModel
from tersely.models.scratch import scratch_tokenizer
from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles.styles import Style
from tersely.training.sft import Course

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("spec", ["game-of-x:high=99", "n-puzzle", "word-ladder"])
@pytest.mark.parametrize("form", ["paper", "compact"])
def test_the_scratch_tokenizer_round_trips_traces(spec, form):
    tokenizer = scratch_tokenizer(load_task(spec))
    for trace in tersely.traces(spec, form=form):
        text = f"{trace.problem}\n{trace.response}"
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_plain_transformers_runs_a_trained_model(tiny_run):
    folder = tiny_run / "models/aot-o3"
    network, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer("2 3 4 -> 10\n", return_tensors="pt")
    plain = network.generate(**inputs, max_new_tokens=40, do_sample=False)[0, inputs.input_ids.shape[1] :]
    (ours,) = LocalModel.load(folder).generate(
        [Request("2 3 4 -> 10\n", 0)], Decoding(temperature=0, max_tokens=40)
    )
    assert ours.ids == plain.tolist()


def test_a_chat_model_sees_the_same_prompt_in_training_and_sampling():
    model, task = LocalModel.load(HUB_MODEL), load_task("game-of-24")
    assert str(model.network.dtype) == "torch.float32" or model.network.device.type == "cuda"
    model.card = Card(form="compact")
    problems = draw_problems(task, "train", 1)
    drills = Course(model, task, problems, "").demonstrate(
        Style(style="drill"), problems * 20, random.Random(0)
    )
    example = next(drill for drill in drills if drill.untaught)
    request = Request(model.card.write_prompt(task, problems[0]), 0)
    (rollout,) = model.generate([request], Decoding(temperature=0, max_tokens=4))
    assert example.prompt_ids == rollout.prompt_ids
    assert model.tokenizer.decode(example.prompt_ids).endswith("<|im_start|>assistant\n")
    untaught = model.tokenizer.decode([example.ids[at] for at in example.untaught])
    assert untaught and "=" not in untaught


def test_a_hub_model_goes_through_every_stage(tiny_recipe, tmp_path):
    small = {
        "problems.test": 2,
        "problems.validation": 2,
        "stages.aot-o3.samples": 2,
        "stages.aot-o3.drills": 1,
    }
    small |= {f"stages.{name}.{key}": 1 for name in ("aot-sft", "aot-o3") for key in ("updates", "batch")}
    small |= {"stages.aot-sft.length": 2, "stages.aot-sft.spread": 0, "stages.cot-sft.batch": 4}
    summary = tersely.train(
        tiny_recipe, model=HUB_MODEL, set=small, max_tokens=30, temperature=0, out=tmp_path
    )
    assert [stage.name for stage in summary.stages] == ["aot-sft", "aot-o3", "cot-sft"]
    assert all(stage.supervised_tokens for stage in summary.stages)
    assert tersely.solve(tmp_path, "2 3 4 -> 10").tokens <= 30
