import random

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer
from twins import ask, generate

import tersely
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Request
from tersely.models.local import LocalModel
from tersely.models.metadata import ModelMetadata
from tersely.models.scratch import scratch_tokenizer
from tersely.tasks import draw_problems, load_task
from tersely.tasks.puzzles.styles import Style
from tersely.training.context import StageContext

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("spec", ["game-of-x:high=99", "n-puzzle", "word-ladder"])
@pytest.mark.parametrize("form", ["paper", "compact"])
def test_the_scratch_tokenizer_round_trips_traces(spec, form):
    tokenizer = scratch_tokenizer(load_task(spec).solver.vocabulary())
    for trace in tersely.traces(spec, form=form):
        text = f"{trace.problem}\n{trace.response}"
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_plain_transformers_runs_a_trained_model(tiny_run):
    folder = tiny_run / "models/aot-o3"
    network, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer("2 3 4 -> 10\n", return_tensors="pt")
    plain = network.generate(**inputs, max_new_tokens=40, do_sample=False)[0, inputs.input_ids.shape[1] :]
    (ours,) = generate(
        LocalSampler(LocalModel.load(folder)), [ask("2 3 4 -> 10\n", temperature=0, max_tokens=40)]
    )
    assert ours.tokens.ids == plain.tolist()


def test_a_chat_model_sees_the_same_prompt_in_training_and_sampling():
    model, task = LocalModel.load(HUB_MODEL), load_task("game-of-24")
    assert str(model.network.dtype) == "torch.float32" or model.network.device.type == "cuda"
    model.metadata = ModelMetadata(form="compact")
    problems = draw_problems(task, "train", 1)
    drills = StageContext("", sampler := LocalSampler(model), task, problems).demonstrate(
        Style(style="drill"), problems * 20, random.Random(0)
    )
    example = next(drill for drill in drills if 0 in drill.loss_mask)
    request = Request.of(model.metadata, task, problems[0], 0)._replace(max_tokens=4)
    (rollout,) = generate(sampler, [request])
    assert example.prompt_ids == rollout.tokens.prompt_ids
    assert model.renderer.decode(example.prompt_ids).endswith("<|im_start|>assistant\n")
    masked = model.renderer.decode(
        [token for token, learnt in zip(example.ids, example.loss_mask, strict=True) if not learnt]
    )
    assert masked and "=" not in masked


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
