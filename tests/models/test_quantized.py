"""Choosing, caching, recording and training on 8-bit weights, with a tiny model that counts as large."""

import json
import shutil

import pytest
import torch
from huggingface_hub import constants
from peft import PeftModel
from transformers import AutoModelForCausalLM
from twins import Twins, ask, generate

import tersely
from tersely.core.errors import InputError
from tersely.data.runs import Run
from tersely.inference.local import LocalSampler
from tersely.models import quantized
from tersely.models.loading import Placement
from tersely.models.local import LocalModel
from tersely.models.sources import locate

pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="a GPU is chosen before int8")

RECIPE = """
max_tokens = 64
temperatures = [1.0]
problems = { validation = 9, test = 60 }
baselines = ["base"]
[stages.a]
kind = "star"
updates = 12
batch = 16
learning_rate = 1e-3
checks = 0
[stages.b]
kind = "rl"
updates = 2
batch = 8
checks = 0
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets/tersely/int8"


@pytest.fixture
def large(rambler, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(quantized, "LARGE", 1000)
    monkeypatch.setattr(quantized, "TOUCHED_BYTES", 100_000)
    return shutil.copytree(locate(rambler), tmp_path / "large")


def logprobs(source, dtype="auto"):
    model = LocalModel.load(source, Placement.choose(dtype=dtype, source=source))
    (reply,) = generate(LocalSampler(model), [ask("Sum 1 : 2 + 3", temperature=1, max_tokens=4)])
    return reply.tokens.logprobs


def test_only_a_large_model_that_the_kernels_cover_gets_8_bits(large, tmp_path, monkeypatch):
    assert Placement.choose(source=large).name == "int8"
    assert Placement.choose(dtype="float32", source=large).name == "float32"
    Twins("gemma2").plain.save_pretrained(capped := tmp_path / "capped")
    shutil.copy(large / "tokenizer.json", capped)
    assert Placement.choose(source=capped).name == "float32"
    with pytest.raises(InputError, match="cannot run in int8; set the dtype to float32"):
        LocalModel.load(capped, Placement.choose(dtype="int8"))
    monkeypatch.setenv("TERSELY_SAMPLER", "transformers")
    assert Placement.choose(source=large).name == "float32"
    monkeypatch.delenv("TERSELY_SAMPLER")
    monkeypatch.setattr(quantized, "LARGE", 10**6)
    assert Placement.choose(source=large).name == "float32"


def test_the_cache_is_reused_mended_and_never_stale(large, cache, monkeypatch):
    made, pack = [], quantized._pack
    monkeypatch.setattr(quantized, "_pack", lambda *args: made.append(1) or pack(*args))
    first, files = logprobs(large), sorted(cache.glob("*/*.npy"))
    assert first == logprobs(large) == pytest.approx(logprobs(large, "float32"), abs=0.05)
    assert len(made) == len(files) == 15
    files[0].write_bytes(files[0].read_bytes()[:200])
    files[1].write_bytes(b"")
    assert logprobs(large) == first and len(made) == 17

    monkeypatch.setattr(quantized, "CACHED_MODELS", 1)
    network = AutoModelForCausalLM.from_pretrained(large)
    network.lm_head.weight.data = network.lm_head.weight / 2
    network.save_pretrained(large.with_name("changed"))
    shutil.copy(large.with_name("changed") / "model.safetensors", large)
    assert first != logprobs(large) == pytest.approx(logprobs(large, "float32"), abs=0.05)
    assert len(list(cache.glob("*/"))) == 1


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16])
def test_a_16_bit_checkpoint_is_never_widened(large, stored):
    AutoModelForCausalLM.from_pretrained(large, dtype=stored).save_pretrained(large.with_name("half"))
    for file in ("model.safetensors", "config.json"):
        shutil.copy(large.with_name("half") / file, large)
    network = LocalModel.load(large, lora=4).network
    assert {each.weight.dtype for each in network.model.layers.modules() if hasattr(each, "packed")} == {
        stored
    }
    assert logprobs(large) == pytest.approx(logprobs(large, "float32"), abs=0.05)


def test_a_cache_that_cannot_be_written_is_named(large, cache):
    cache.parent.parent.write_text("a file")
    with pytest.raises(InputError, match=r"cannot keep 8-bit weights.*HF_ASSETS_CACHE"):
        LocalModel.load(large)


def test_results_say_what_they_were_computed_in(large, questions, tmp_path, mock):
    assert tersely.solve(large, "Sum 1 : 2 + 3").dtype == "int8"
    assert tersely.eval(large, data=questions, dtype="float32").results[0].dtype == "float32"
    assert tersely.eval(large, data=questions, out=tmp_path / "run").results[0].dtype == "int8"
    assert "in 8 bits" in (tmp_path / "run/report.html").read_text()
    with pytest.raises(InputError, match="dtype"):
        tersely.eval(large, data=questions, out=tmp_path / "run", dtype="float32")
    with pytest.raises(InputError, match="unknown dtype"):
        tersely.solve(large, "1", dtype="int4")
    with pytest.raises(InputError, match="drop --dtype"):
        tersely.solve(mock(lambda body: "4").url, "1", dtype="int8")


@pytest.mark.parametrize("lora", [0, 4])
def test_training_shortens_it_and_hands_back_what_the_libraries_load(large, sums_file, tmp_path, lora):
    (recipe := tmp_path / "recipe.toml").write_text(f"lora = {lora}\n{RECIPE}")
    summary = tersely.train(recipe, model=large, data=sums_file, out=tmp_path / "run")
    base, *_, final = summary.results
    assert {each.dtype for each in summary.results} == {"int8"}
    assert final.mean_tokens < 0.85 * base.mean_tokens and final.accuracy > 0.7
    gap = next(row["sampler_gap"] for row in Run(tmp_path / "run").metrics() if "sampler_gap" in row)
    folder = tmp_path / "run/models/b"
    if lora:  # the trainer's base is the sampler's
        assert gap < 1e-5 and not (folder / "model.safetensors").exists()
        assert json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"] == str(
            large
        )
        plain = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(large), folder)
    else:
        assert 1e-5 < gap < 0.05
        plain = AutoModelForCausalLM.from_pretrained(folder)
    (reply,) = generate(LocalSampler(LocalModel.load(folder)), [ask("Sum 1 : 2 + 3", temperature=1)])
    prompt, ids = reply.tokens.prompt_ids, reply.tokens.ids
    exact = plain(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    assert reply.tokens.logprobs == pytest.approx(exact[range(len(ids)), ids].tolist(), abs=0.15)
