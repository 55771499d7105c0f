"""Reward models: those trained here, which value every step, and the Hub's sequence classifiers."""

import bisect
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification

from tersely.core.errors import InputError
from tersely.core.records import Problem
from tersely.core.trajectory import Tokens, Trajectory, Turn, as_messages
from tersely.models.loading import Placement, load_pretrained
from tersely.models.local import LocalModel
from tersely.models.logprobs import compute_logprobs, micro_batches
from tersely.models.metadata import ModelMetadata
from tersely.models.sources import HEAD_FILE, adapter_base, read_json, settings_folder
from tersely.models.value_head import ValueHead
from tersely.tasks import Task


class Valued(NamedTuple):
    score: float
    steps: list[float]
    tokens: int  # that were read for it


class Marked(NamedTuple):
    """A response as a scorer reads it. State i is the one after its first i tokens."""

    tokens: Tokens  # with a spare one at the end, as there is a state before each
    marks: list[int]  # the states after its steps


def mark(
    model: LocalModel, task: Task, problem: Problem, candidates: Sequence[Trajectory]
) -> list[Marked | None]:
    """None stands for a response that overflows the model's context."""
    renderer, prompt = model.renderer, model.encode_prompt(model.metadata.chat(task, problem))
    marked: list[Marked | None] = []
    for candidate in candidates:
        text = candidate.response.removeprefix(renderer.opening(prompt))
        encoding = renderer.backend.encode(text, add_special_tokens=False)
        starts = [start + len(candidate.response) - len(text) for start, _ in encoding.offsets]
        ids = encoding.ids + [renderer.end_id] * (1 + candidate.finished)
        marks = [bisect.bisect_left(starts, end) for end in task.step_ends(problem, candidate.response)]
        fits = len(prompt) + len(ids) <= model.context
        marked.append(Marked(Tokens(prompt, ids, b""), marks) if fits else None)
    return marked


class TrainedReward:
    def __init__(self, folder: str, trust_remote_code: bool) -> None:
        self.model = LocalModel.load(folder, trust_remote_code=trust_remote_code)
        self.model.network.to(self.model.placement.device)
        self.metadata, self.head = self.model.metadata, ValueHead(self.model)
        try:
            self.head.load_state_dict(load_file(Path(folder, HEAD_FILE)))
        except (SafetensorError, RuntimeError):
            raise InputError(f"{Path(folder, HEAD_FILE)} is damaged; restore it, or train again") from None

    @torch.no_grad()
    def value(self, task: Task, problem: Problem, candidates: Sequence[Trajectory]) -> list[Valued]:
        network, found = self.model.network, dict[int, Valued]()
        fitting = [(at, each) for at, each in enumerate(mark(self.model, task, problem, candidates)) if each]
        for indices in micro_batches(network, [each.tokens for _, each in fitting]) if fitting else ():
            batch = [fitting[index][1].tokens for index in indices]
            with self.model.placement.autocast():
                chances = self.head(compute_logprobs(network, batch, None).hidden).cpu().double().sigmoid()
            for index, own in zip(indices, chances.split([len(each.ids) for each in batch]), strict=True):
                at, (tokens, marks) = fitting[index]
                read = len(tokens.ids) - 1 + len(tokens.prompt_ids) * (not found)
                found[at] = Valued(own[-1].item(), own[marks].tolist(), read)
        return [found.get(at, Valued(0.0, [], 0)) for at in range(len(candidates))]


class HubReward:
    metadata = ModelMetadata()

    def __init__(self, name: str, trust_remote_code: bool) -> None:
        config = read_json(settings_folder(adapter_base(name) or name) / "config.json")
        kind, labels = (config.get("architectures") or [""])[0], len(config.get("id2label", ()))
        if labels > 2 or not kind.endswith(("SequenceClassification", "RewardModel")):
            raise InputError(f"{name} is no reward model; give a sequence classifier, or run train scorer")
        device, dtype, _ = Placement.choose()
        classifier = AutoModelForSequenceClassification
        network, self.tokenizer = load_pretrained(classifier, name, dtype, trust_remote_code)
        self.network = network.to(device).eval()

    @torch.no_grad()
    def value(self, task: Task, problem: Problem, candidates: Sequence[Trajectory]) -> list[Valued]:
        """One at a time, since many of these models have no padding token."""
        return [self._value(self.metadata.write_prompt(task, problem), each.response) for each in candidates]

    def _value(self, prompt: str, response: str) -> Valued:
        tokenizer = self.tokenizer
        if tokenizer.chat_template:
            chat = as_messages((Turn.of("user", prompt), Turn.of("assistant", response)))
            inputs = tokenizer.apply_chat_template(chat, return_tensors="pt", return_dict=True)
        else:
            inputs = tokenizer(prompt.strip(), response, return_tensors="pt", verbose=False)
        tokens = inputs["input_ids"].shape[1]
        context = getattr(self.network.config, "max_position_embeddings", tokens)
        if tokens > min(tokenizer.model_max_length, context):
            return Valued(0.0, [], 0)
        logits = self.network(**inputs.to(self.network.device)).logits[0].cpu().double()
        return Valued((logits[-1] - logits[:-1].sum()).sigmoid().item(), [], tokens)
