"""bf16, on a GPU where there is one. A CPU emulates it, which is slow but quick enough for tiny models."""

from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM
from twins import SETTINGS, Twins, ask, example, generate, sample, sequence

import tersely
from tersely.core.decoding import PLAIN
from tersely.data.runs import Run
from tersely.inference.local import LocalSampler
from tersely.models.loading import Placement
from tersely.models.local import LocalModel
from tersely.models.logprobs import compute_logprobs
from tersely.models.lora import add_adapter
from tersely.models.sources import locate

pytestmark = pytest.mark.gpu
BF16 = Placement.choose(dtype="bfloat16")


@pytest.mark.parametrize("architecture", SETTINGS)
def test_sampler_and_trainer_agree_with_fp32_on_a_cpu(architecture):
    twins = Twins(architecture)
    network = twins.network.to(BF16.device)
    sequences = [sequence((3, 4, 5)[: 1 + seed % 3], seed, 12) for seed in range(6)]
    with BF16.autocast():
        sample(network, sequences, PLAIN, {1}, batch=4)
        for each in sequences:
            plain = twins.logprobs(each.prompt, each.ids)[range(len(each.ids)), each.ids].tolist()
            scored = compute_logprobs(network, [example(each.prompt, each.ids)]).logprobs
            assert each.logprobs == pytest.approx(plain, abs=0.2)
            assert scored.tolist() == pytest.approx(plain, abs=0.2)


def test_full_fine_tuning_samples_from_a_bf16_copy_with_a_bf16_cache(rambler):
    model = LocalModel.load(locate(rambler), BF16, lora=0)
    sampler, caches = LocalSampler(model, "transformers", training=True), []
    generate(
        sampler,
        [ask("Sum 1 : 2 + 3", stop_callback=lambda _: caches.append(sampler.engine.runner.batch) or True)],
    )
    assert (model.network.dtype, sampler.network.dtype) == (torch.float32, torch.bfloat16)
    assert caches[0].cache.layers[0].keys.dtype == torch.bfloat16
    assert {buffer.dtype for buffer in sampler.network.buffers()} == {torch.float32}


def test_an_update_too_small_for_bf16_weights_survives_saving(rambler, tmp_path):
    def logprobs(model):
        with BF16.autocast():
            return compute_logprobs(
                model.network.to(BF16.device), [example([5, 6], [*range(7, 60)])]
            ).logprobs

    model = LocalModel.load(locate(rambler), BF16, lora=4)
    add_adapter(model.network, 4, seed=0)
    before = logprobs(model)
    for weight in (weight for name, weight in model.network.named_parameters() if "lora_B" in name):
        weight.data += 1e-3
    validated = logprobs(model)
    model.save(tmp_path)
    assert not before.equal(validated) and logprobs(LocalModel.load(tmp_path, BF16)).equal(validated)

    base = AutoModelForCausalLM.from_pretrained(locate(rambler), dtype=torch.bfloat16).float()
    by_peft = PeftModel.from_pretrained(base, tmp_path / "adapter", torch_device="cpu").merge_and_unload()
    torch.testing.assert_close(
        by_peft.state_dict(), AutoModelForCausalLM.from_pretrained(tmp_path).state_dict()
    )


@pytest.mark.parametrize("lora", [0, 4])
def test_shorten_learns_in_bf16_and_tests_the_model_that_it_validated(rambler, sums_file, lora):
    stage = "updates = 10\nbatch = 8\nlearning_rate = 1e-3\nchecks = 1\ntolerance = 1\n"
    Path("bf16.toml").write_text(
        f"dtype = 'bfloat16'\nlora = {lora}\nmax_tokens = 40\ntemperatures = 'model'\n"
        "sampler = 'transformers'\nproblems = { validation = 30, test = 2 }\n"
        f"[stages.a]\nkind = 'star'\n{stage}[stages.b]\nkind = 'rl'\n{stage}"
    )
    tersely.train("bf16.toml", model=rambler, data=sums_file, out="run")
    rows = Run(Path("run")).metrics()
    start, after_a, before_b, _ = (row["validation_length"] for row in rows if "validation_length" in row)
    assert after_a == before_b < 0.9 * start
    first = next(row for row in rows if "kl" in row)
    assert first["kl"] == pytest.approx(0, abs=1e-6) and first["sampler_gap"] < 0.02


def test_a_device_that_is_not_here_is_named():
    with pytest.raises(tersely.InputError, match="there is no xpu device here"):
        tersely.train(
            set={"device": "xpu", "problems.train": 9, "problems.test": 1, "problems.validation": 1}
        )
