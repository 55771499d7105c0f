"""A model is prompted and sampled as its publisher, and then the user, says."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mocks import Status, script
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import tersely
from tersely.core.errors import Stopped
from tersely.data.runs import Run
from tersely.models.local import LocalModel
from tersely.models.lora import add_adapter
from tersely.models.metadata import ModelMetadata

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def tiny(folder, tokenizer, architecture, **settings):
    torch.manual_seed(0)
    special = {"bos_token_id": None, "pad_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    sizes = SMALL | {"num_key_value_heads": 1, "vocab_size": len(tokenizer)}
    config = AutoConfig.for_model(architecture, **sizes, **special, **settings)
    for part in (AutoModelForCausalLM.from_config(config), tokenizer):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """SmolLM3's tokenizer, template and generation config, on random weights."""
    from transformers import GenerationConfig

    name, folder = "HuggingFaceTB/SmolLM3-3B", tmp_path_factory.mktemp("thinker")
    tiny(folder, AutoTokenizer.from_pretrained(name), "smollm3")
    GenerationConfig.from_pretrained(name).save_pretrained(folder)
    return folder


def shown(model, questions, capsys, **settings):
    result = tersely.eval(model, data=questions, limit=1, max_tokens=2, **settings).results[0]
    return result.decoding, capsys.readouterr().err


def test_the_publishers_sampling_and_a_fixed_date_are_the_defaults(thinker, questions, capsys):
    decoding, prompt = shown(thinker, questions, capsys)
    assert (decoding.temperature, decoding.top_p) == (0.6, 0.95)
    assert "Today Date: 01 January 2026" in prompt and "Reasoning Mode: /think" in prompt
    assert "Question a" in prompt and "its gold answer: 4" in prompt


def test_system_thinking_and_template_fields_reach_the_template(thinker, questions, capsys):
    settings = {
        "system": "Be kind.",
        "thinking": "off",
        "template_fields": {"date": "2020-02-03"},
        "top_k": 5,
    }
    decoding, prompt = shown(thinker, questions, capsys, **settings)
    assert all(text in prompt for text in ("Be kind.", "/no_think", "03 February 2020"))
    assert decoding.top_k == 5
    for wrong, remedy in (({"thinking": "high"}, "choose on or off"), ({"template_fields": {"x": 1}}, "'x'")):
        with pytest.raises(tersely.InputError, match=remedy):
            tersely.solve(thinker, "2 + 2?", **wrong)


def test_a_server_is_sent_only_what_the_user_set(mock):
    server = mock()
    tersely.solve(server.url, "2 + 2?")
    assert server.bodies[0].keys() == {"model", "messages", "seed"}
    tersely.solve(
        server.url, "2 + 2?", system="Hi.", thinking="low", top_p=0.5, request_fields={"min_p": 0.1}
    )
    sent = server.bodies[-1]
    assert (sent["reasoning_effort"], sent["top_p"], sent["min_p"]) == ("low", 0.5, 0.1)
    assert sent["messages"][0] == {"role": "system", "content": "Hi."}


def test_a_server_that_ignores_thinking_off_gives_no_result(mock):
    server = mock(lambda body: {"reasoning": "hm", "content": "4"})
    with pytest.raises(tersely.InputError, match="still thinks with thinking off"):
        tersely.solve(server.url, "2 + 2?", thinking="off")


def test_with_no_limit_only_a_loop_is_cut_off(rambler, tmp_path):
    folder = tiny(
        tmp_path,
        AutoTokenizer.from_pretrained(rambler.parent / "blank"),
        "llama",
        max_position_embeddings=9000,
    )
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"].zero_()[5, 0], weights["model.embed_tokens.weight"][:, 0] = 1, 9
    save_file(weights, folder / "model.safetensors")
    solution = tersely.solve(folder, "Sum 1 : 1 + 2")
    assert solution.status == "truncated" and solution.tokens < 3000
    assert tersely.solve(folder, "Sum 1 : 1 + 2", max_tokens=3000).tokens == 3000


def test_thinking_that_the_prompt_opened_must_be_closed(mock, questions):
    def answer(body):
        return "Twice two is 4" + "</think>Answer: 4" * ("Question a" not in body["messages"][0]["content"])

    assert tersely.eval(mock(answer).url, data=questions).results[0].accuracy == pytest.approx(5 / 6)


def test_reasoning_left_out_of_the_completion_count_is_still_spent(mock, questions):
    usage = {
        "prompt_tokens": 9,
        "total_tokens": 3011,
        "completion_tokens_details": {"reasoning_tokens": 3000},
    }
    server = mock(usage=usage)
    assert tersely.solve(server.url, "2 + 2?").tokens == 3002
    with pytest.raises(Stopped, match="raise --max-spend"):
        tersely.eval(server.url, data=questions, max_spend=5000)
    assert len(server.bodies) == 1 + 1


def test_cut_offs_that_could_turn_a_comparison_leave_it_open(mock, sums_file):
    def answer(body):
        prompt = body["messages"][0]["content"]
        total = sum(map(int, prompt.partition(":")[2].split("\n")[0].split("+")))
        return ("" if "concise" in prompt else " ".join(map(str, range(40)))) + f"\nAnswer: {total}"

    options = {"data": sums_file, "limit": 30, "strategy": ["single", "concise"]}
    cut, whole = (tersely.eval(mock(answer).url, max_tokens=most, **options) for most in (20, None))
    assert cut.comparisons[0].inconclusive == "30 responses were cut off"
    assert whole.comparisons[0].inconclusive is None and whole.comparisons[0].accuracy_gain == 0


def test_many_failed_calls_are_no_success(mock, questions, cli):
    def answer(body):
        if body["messages"][0]["content"] > "Question d":
            raise Status(400, "no")
        return script("Answer: 4")(body)

    done = cli("eval", mock(answer).url, "--data", questions)
    assert done.returncode == 1 and "from 50.0% to 100.0%" in " ".join(done.stdout.split())


def logits(network):
    return network(torch.tensor([[3, 4, 5, 6]])).logits


def test_lora_on_a_mixture_of_experts_saves_what_was_trained(rambler, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(rambler.parent / "blank")
    experts = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
    model = LocalModel.load(tiny(tmp_path / "base", tokenizer, "qwen3_moe", **experts))
    add_adapter(model.network, 2, seed=0)
    for weight in (each for each in model.network.parameters() if each.requires_grad):
        weight.data += 0.3 * torch.randn_like(weight)
    trained = logits(model.network)
    model.save(tmp_path / "saved")
    torch.testing.assert_close(logits(AutoModelForCausalLM.from_pretrained(tmp_path / "saved")), trained)


def test_a_peft_folder_is_a_model_and_missing_weights_are_refused(rambler):
    base = shutil.copytree(Run(rambler).model_path("sft"), Path("base").resolve())
    config = LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    (adapted := get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)).save_pretrained("adapter")
    assert ModelMetadata.of("adapter") == ModelMetadata.of(base)
    ids = adapted.generate(
        **AutoTokenizer.from_pretrained(base)("Sum 1 : 1 + 2<turn><think>\n", return_tensors="pt"),
        do_sample=False,
        max_new_tokens=8,
    )
    written = tersely.solve("./adapter", "Sum 1 : 1 + 2", temperature=0, max_tokens=8).response
    assert written.removeprefix("<think>\n") in AutoTokenizer.from_pretrained(base).decode(ids[0])
    weights = load_file(base / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, base / "model.safetensors")
    with pytest.raises(tersely.InputError, match="lacks 1 of the weights"):
        tersely.solve(base, "Sum 1 : 1 + 2")
    assert json.loads(Path("adapter/adapter_config.json").read_text())["base_model_name_or_path"] == str(base)
