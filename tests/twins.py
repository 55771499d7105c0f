"""Random models beside their plain Transformers twins, and short ways to sample from them."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tersely.core.concurrency import together, wait_for
from tersely.core.decoding import NO_LIMIT, PLAIN
from tersely.core.trajectory import Tokens, Turn
from tersely.inference.backends.cpu import runner
from tersely.inference.engine import ModelEngine
from tersely.inference.sampler import Request
from tersely.inference.sequence import SequenceState
from tersely.models.architectures import ARCHITECTURES
from tersely.models.cpu import kernel, matrices
from tersely.models.cpu import model as cpu_model

SMALL = {"vocab_size": 24, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {**SMALL, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
WINDOWED = {**GROUPED, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
SETTINGS = dict.fromkeys(sorted(ARCHITECTURES), GROUPED) | {
    "gemma2": {**WINDOWED, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.5},
    "gemma3_text": WINDOWED,
    "gpt2": {**SMALL, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {**SMALL, "intermediate_size": 48},
    "llama": {**GROUPED, "attention_bias": True, "mlp_bias": True, "head_dim": 24, "num_attention_heads": 8},
    "mistral": {**GROUPED, "sliding_window": 6},
    "qwen2": {**WINDOWED, "use_sliding_window": True},
    "smollm3": {**GROUPED, "no_rope_layers": [1, 0]},
    # These two are outside the fast path.
    "bloom": SMALL,
    "granite": {**GROUPED, "logits_scaling": 0.5},
}


def example(prompt, ids):
    return Tokens(list(prompt), ids, b"\1" * len(ids))


def sequence(prompt, seed, limit, drafter=None):
    return SequenceState(prompt, seed, limit, PLAIN, drafter=drafter)


def sample(network, sequences, sampling, stop_ids, batch=2**31, capacity=NO_LIMIT, int8=False):
    """Returns the steps that it took to write them all."""
    engine, ended, steps = ModelEngine(network, batch, capacity, int8), 0, 0
    for each in sequences:
        each.sampling, each.stop_ids = sampling, stop_ids
        engine.add(each)
    while ended < len(sequences):
        ended, steps = ended + len(engine.step()), steps + 1
    return steps


def ask(prompt, seed=0, **settings):
    return Request((Turn.of("user", prompt),), seed, **settings)


def generate(sampler, requests):
    return wait_for(together(map(sampler.generate, requests)))


class Twins:
    """One random model twice: as tersely runs it, and as plain Transformers does."""

    def __init__(self, architecture):
        torch.manual_seed(0)
        special = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
        config = AutoConfig.for_model(
            architecture, initializer_range=0.15, **special, **SETTINGS[architecture]
        )
        self.plain = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        with torch.no_grad():
            for parameter in self.plain.parameters():
                if parameter.ndim == 1:  # gains and biases start as ones and zeros, which would hide mistakes
                    parameter += 0.2 * torch.randn_like(parameter)
        self.network = copy.deepcopy(self.plain)
        if architecture not in ("bloom", "gemma2"):
            self.network.set_attn_implementation("sdpa")

    def logprobs(self, prompt, ids, temperature=1.0):
        logits = self.plain(torch.tensor([[*prompt, *ids]])).logits[0, len(prompt) - 1 : -1]
        return (logits / temperature).log_softmax(-1)


NATIVE = [name for name in sorted(ARCHITECTURES) if name != "gemma2"]
CASES = [(name, "torch") for name in SETTINGS] + [(name, "kernels") for name in NATIVE]


@pytest.fixture
def path(monkeypatch):
    """Run models as on a GPU, on the CPU's kernels, or on those with every call on all threads."""

    def choose(name):
        if name == "torch":
            monkeypatch.setattr(cpu_model, "GATES", {})
        if name == "threads":  # as for a large model
            monkeypatch.setattr(kernel, "SHARED_FROM", 0)
            monkeypatch.setattr(matrices, "SMALL", 0)
            monkeypatch.setattr(runner, "NARROW", 0)

    return choose


@pytest.fixture(params=[*CASES, ("llama", "threads"), ("gpt_neox", "threads")], ids="-".join)
def twins(request, path):
    architecture, way = request.param
    path(way)
    twins = Twins(architecture)
    assert cpu_model.uses_kernels(twins.network) == (way != "torch")
    return twins


@pytest.fixture
def llama():
    return Twins("llama")
