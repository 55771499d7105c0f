"""Decoding with vLLM. It runs in a process of its own, so it may be installed in another environment."""

import base64
import itertools
import multiprocessing
import os
import sys
import tempfile
from importlib.util import find_spec
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch.multiprocessing.reductions import reduce_tensor
from transformers.core_model_loading import revert_weight_conversion

from tersely.core.errors import InputError
from tersely.core.worker import Worker
from tersely.inference.sequence import SequenceState
from tersely.models.loading import BACKEND, unsharded
from tersely.models.local import LocalModel
from tersely.models.lora import adapter_of

PYTHON = "TERSELY_VLLM_PYTHON"
TRAINING_SHARE, INFERENCE_SHARE = 0.3, 0.8  # of a GPU's memory


def uses_vllm(model: LocalModel, backend: str) -> bool:
    """It cannot feed continuous thoughts back, and on a GPU a scratch model's heads are too small for it."""
    suits = model.placement.device.type == "cuda" and not model.metadata.scratch
    preferred = backend == "local" and suits and (PYTHON in os.environ or find_spec("vllm"))
    return bool(backend == "vllm" or preferred) and not model.metadata.thoughts


class VllmEngine:
    """The weights reach it through shared memory. Under LoRA, only the adapter is sent again."""

    def __init__(self, model: LocalModel, training: bool) -> None:
        if not (PYTHON in os.environ or find_spec("vllm")):
            raise InputError(f"vLLM is not installed; install it, or set {PYTHON} to a Python that has it")
        self.model, self.share = model, TRAINING_SHARE if training else INFERENCE_SHARE
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        script = str(Path(__file__).with_name("vllm_worker.py"))
        self.worker = Worker([os.environ.get(PYTHON, sys.executable), "-P", script], self.log.open("wb"))
        self.running: dict[str, SequenceState] = {}
        self.added: list[dict[str, Any]] = []
        self.aborted: list[str] = []
        self.names = map(str, itertools.count())

    def sync_weights(self) -> None:
        network, starting = self.model.network, not self.worker.process
        adapter = adapter_of(network)
        if starting:
            self._start(adapter.peft_config["default"].r if adapter else 0)
        weights = {name: weight.detach() for name, weight in network.named_parameters()}
        if starting or not adapter:
            base = {key.replace(".base_layer", ""): w for key, w in weights.items() if ".lora_" not in key}
            self._ask("begin_weights")
            for name, weight in base.items():
                for key, part in revert_weight_conversion(network, {name: unsharded(weight)}).items():
                    sent = part.to(*self.model.placement[:2], copy=True)  # held until the worker has its copy
                    handle = base64.b64encode(ForkingPickler.dumps(reduce_tensor(sent))).decode()
                    self._ask("weight", name=key, handle=handle)
            self._ask("end_weights")
        if adapter:
            adapter.peft_config["default"].save_pretrained(folder := Path(self.folder.name, "adapter"))
            lora = {key.replace(".default", ""): w for key, w in weights.items() if ".lora_" in key}
            own = {f"base_model.model.{key}": unsharded(weight).cpu() for key, weight in lora.items()}
            save_file(own, folder / "adapter_model.safetensors")
            self._ask("adapter", folder=str(folder))

    def _start(self, rank: int) -> None:
        self.model.network.config.save_pretrained(self.folder.name)
        device, dtype, _ = self.model.placement
        torch.cuda.empty_cache()
        gpu = device.index  # None for the CPU
        key = multiprocessing.current_process().authkey.hex()  # which shared CPU tensors are fetched with
        self._ask(
            "start", folder=self.folder.name, gpu=gpu, dtype=str(dtype), share=self.share, rank=rank, key=key
        )

    def add(self, sequence: SequenceState) -> None:
        """One with choices is sent a token at a time, since its allowed tokens change."""
        self.running[name := next(self.names)] = sequence
        prompt = (*sequence.prompt, *sequence.ids)
        seed = hash((sequence.seed, prompt)) % 2**63  # with the seed alone, prompts would share their draws
        settings = sequence.sampling._asdict() | {"seed": seed, "max_tokens": sequence.max_tokens}
        settings |= {"max_tokens": 1, "allowed_token_ids": sequence.allowed_ids()} if sequence.choices else {}
        self.added.append({"name": name, "prompt": prompt, "settings": settings})

    def step(self) -> list[SequenceState]:
        if ended := [name for name, sequence in self.running.items() if sequence.aborted]:
            return self._remove(ended)
        if not self.worker.process:
            self.sync_weights()
        added, aborted, self.added, self.aborted = self.added, self.aborted, [], []
        for name, ids, logprobs, finished in self._ask("step", added=added, aborted=aborted):
            if sequence := self.running.get(name):
                done = any(sequence.accept(ids, logprobs, at) for at in range(len(ids)))
                if finished and sequence.choices and not done:
                    self.add(self.running.pop(name))
                elif done or finished:
                    ended.append(name)
        return self._remove(ended)

    def _remove(self, names: list[str]) -> list[SequenceState]:
        self.aborted += names
        return list(map(self.running.pop, names))

    def _ask(self, command: str, **arguments: Any) -> Any:
        try:
            return self.worker.ask([command, arguments])
        except ChildProcessError:
            self.running, self.added, self.aborted = {}, [], []
            tail = self.log.read_text(errors="replace")[-1500:]
            remedy = f"set {BACKEND}=transformers to do without it"
            raise ChildProcessError(f"vLLM stopped; {remedy}. Its last words were:\n{tail}") from None
