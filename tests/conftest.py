import json
import random
import subprocess
import sys
from contextlib import ExitStack

import pytest
from mocks import Mock

import tersely
from tersely.core.trajectory import Trajectory, read_finish_reason

pytest_plugins = ["twins"]

# Three small numbers and a 30k-parameter model: every stage of the quickstart, in seconds.
TINY = """
max_tokens = 150
temperatures = [0.0, 1.0]
task = "game-of-x:numbers=3,high=7,target_high=30,fractions=false,negatives=false,ceiling=60"
scratch = { width = 32, layers = 2, heads = 2 }
problems = { train = 400, validation = 30, test = 40 }

[stages.rules]
kind = "sft"
style = "drill"
joined = 2
scratch_only = true
evaluate = false
traces = 4000
updates = 300
batch = 48
scratch_rate = 0.02

[stages.aot-sft]
kind = "sft"
start = "rules"
length = 8
spread = 3
updates = 100
batch = 16
scratch_rate = 0.01

[stages.aot-o3]
kind = "rl"
start = "aot-sft"
updates = 10
batch = 8
coached = 2
drills = 8
prune = 0.5
lesson_steps = 2

[stages.cot-sft]
kind = "sft"
start = "rules"
style = "cot"
traces = 800
match = ["aot-sft", "aot-o3"]
"""


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def tiny_run(tiny_recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "tiny"
    tersely.train(tiny_recipe, out=out)
    return out


def judge(task, problem, response, finish_reason="stop"):
    return task.judge(problem, Trajectory.of(response, read_finish_reason(finish_reason)))


def sums(count):
    rng = random.Random(0)
    return [
        (f"Sum {number} : {a} + {b}", a, b)
        for number in range(count)
        for a, b in [rng.choices(range(1, 4), k=2)]
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="session")
def sums_file(tmp_path_factory):
    rows = [{"question": text, "answer": a + b} for text, a, b in sums(700)]
    return write_rows(tmp_path_factory.mktemp("data") / "sums.jsonl", rows)


@pytest.fixture(scope="session")
def rambler(tmp_path_factory):
    """A tiny Qwen3, taught from a file of traces to dither before it adds.

    Like DeepSeek-R1's, its chat template opens the thinking tag and drops the thoughts from a reply.
    """
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

    folder, rng = tmp_path_factory.mktemp("rambler"), random.Random(0)
    rows = [
        {"problem": text, "reasoning": "hm" + " wait" * rng.randint(0, 14), "response": f"Answer: {a + b}"}
        for text, a, b in sums(700)
    ]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    special, alphabet = ["<eos>", "<turn>", "<think>", "</think>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=288, special_tokens=special, initial_alphabet=alphabet)
    backend.train_from_iterator([text for row in rows for text in row.values()], trainer)
    template = (
        "{% for m in messages %}{{ m.content.split('</think>')[-1] }}<turn>{% endfor %}"
        "{% if add_generation_prompt %}{{ '<think>\\n' }}{% endif %}"
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<eos>", pad_token="<eos>", chat_template=template
    )
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 512}
    torch.manual_seed(0)
    network = Qwen3ForCausalLM(Qwen3Config(vocab_size=len(tokenizer), eos_token_id=[0, 1], **sizes, **heads))
    for part in (network, tokenizer):
        part.save_pretrained(folder / "blank")
    traces = write_rows(folder / "traces.jsonl", rows)
    (recipe := folder / "imitate.toml").write_text(
        f"max_tokens = 64\ntemperatures = [1.0]\n[stages.sft]\nkind = 'sft'\nfile = '{traces}'\n"
        "updates = 400\nbatch = 24\nlearning_rate = 4e-3\nchecks = 0"
    )
    data = write_rows(folder / "sums.jsonl", [{"problem": text, "answer": a + b} for text, a, b in sums(700)])
    tersely.train(recipe, model=folder / "blank", data=data, out=folder / "run")
    return folder / "run"


@pytest.fixture(scope="session")
def shortened(rambler, sums_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "shortened"
    rates = {f"stages.{name}.learning_rate": 5e-4 for name in ("shortest", "aot-o3")}
    tersely.train("shorten", model=rambler, data=sums_file, set=rates, out=out)
    return out


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session")
def tiny_scorer(tiny_run, tmp_path_factory):
    """A process reward model for the tiny CoT model."""
    out = tmp_path_factory.mktemp("runs") / "scorer"
    stage = {"rollouts": 2, "updates": 20, "temperature": 1.0, "scratch_rate": 0.005}
    changes = {f"stages.scorer.{key}": value for key, value in stage.items()} | {"problems.test": 2}
    tersely.train("scorer", model=tiny_run / "models/cot-sft", max_tokens=40, set=changes, out=out)
    return out


@pytest.fixture
def mock():
    """`mock(answer)` starts a chat server on loopback."""
    with ExitStack() as stack:
        yield lambda *args, **settings: stack.enter_context(Mock(*args, **settings))


@pytest.fixture
def questions(tmp_path):
    """Six questions, each of whose answers is 4."""
    rows = [{"problem": f"Question {letter}: what is 2 + 2?", "answer": 4} for letter in "abcdef"]
    return write_rows(tmp_path / "questions.jsonl", rows)


@pytest.fixture
def cli(tmp_path):
    def run(*args, prelude=""):
        command = [sys.executable, "-c", f"{prelude}\nfrom tersely.cli import main; main()", *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run
