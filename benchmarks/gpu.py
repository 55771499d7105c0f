"""Every GPU test and benchmark, in ten minutes at most and with no download. With no GPU it is a dry run."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

ROOT = Path(__file__).parents[1]
SECONDS = 590
SHAPE = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "vocab_size": 151_936,
}  # 0.6B
TINY = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 257}


def random_model(folder: str, shape: dict[str, int]) -> None:
    """Speed does not depend on what the weights are. Each byte is a token."""
    words = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    template = "{% for message in messages %}{{ message.content }}<end>{% endfor %}"
    special = {"eos_token": "<end>", "pad_token": "<end>"}
    PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **special).save_pretrained(
        folder
    )
    config = Qwen3Config(**shape, num_attention_heads=16, num_key_value_heads=8, tie_word_embeddings=True)
    Qwen3ForCausalLM(config).save_pretrained(folder)


def jobs(model: str, gpu: bool) -> dict[str, list[str]]:
    def benchmark(script: str, *options: str) -> list[str]:
        return [f"benchmarks/speed/{script}.py", "--model", model, "--repeats", "2", *options]

    backends = ["--backends", "transformers"] * bool(find_spec("vllm") or "TERSELY_VLLM_PYTHON" in os.environ)
    return {
        "tests": ["-m", "pytest", "-q", "-m", "gpu", *["--collect-only"] * (not gpu)],
        "sampling": benchmark("sampling", "--generate", "--sequences", "64" if gpu else "1", *backends),
        "RL update": benchmark("rl_update", "--tokens", "256" if gpu else "8"),
        "SFT": benchmark("sft", "--batch", "16" if gpu else "1"),
    }


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.parse_args()
    deadline, gpu, outcomes = time.monotonic() + SECONDS, torch.cuda.is_available(), {}
    with tempfile.TemporaryDirectory() as folder:
        random_model(folder, SHAPE if gpu else TINY)
        for name, command in jobs(folder, gpu).items():
            left = ["timeout", f"{max(1, deadline - time.monotonic()):.0f}"]  # which stops its children too
            code = subprocess.run(
                [*left, sys.executable, *command], cwd=ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"}
            )
            outcomes[name] = {0: "passed", 124: "ran out of time"}.get(code.returncode, "failed")
    print(*(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    sys.exit(set(outcomes.values()) != {"passed"})
