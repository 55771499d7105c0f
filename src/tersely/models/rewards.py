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
from tersely.core.records import Problem, Reply
from tersely.core.trajectory import Turn
from tersely.models.base import Card, as_messages
from tersely.models.local import LocalModel, best_device, load_pretrained
from tersely.models.scoring import passes, read
from tersely.models.sources import HEAD_FILE, adapter_base, read_json, settings_folder
from tersely.models.value_head import ValueHead
from tersely.tasks import Task
from tersely.tasks.verdicts import step_ends


class Valued(NamedTuple):
    score: float
    steps: list[float]
    tokens: int  # that were read for it


class Marked(NamedTuple):
    """A response as a scorer reads it. State i is the one after its first i tokens."""

    prompt_ids: list[int]
    ids: list[int]  # with a spare one at the end, as a reading has a state before each
    marks: list[int]  # the states after its steps


def mark(model: LocalModel, task: Task, problem: Problem, drafts: Sequence[Reply]) -> list[Marked | None]:
    """None stands for a response that overflows the model's context."""
    (prompt,) = model.encode_prompts([model.card.chat(task, problem)])
    texts = [draft.text.removeprefix(model.template.opening(prompt)) for draft in drafts]
    marked: list[Marked | None] = []
    for draft, text, encoding in zip(
        drafts,
        texts,
        model.tokenizer.backend_tokenizer.encode_batch(texts, add_special_tokens=False),
        strict=True,
    ):
        starts, ids = (
            [start for start, _ in encoding.offsets],
            encoding.ids + [model.end_id] * (1 + draft.finished),
        )
        skipped = len(draft.text) - len(text)
        marks = [bisect.bisect_left(starts, end - skipped) for end in step_ends(task, problem, draft.text)]
        marked.append(Marked(prompt, ids, marks) if len(prompt) + len(ids) <= model.context else None)
    return marked


class TrainedReward:
    def __init__(self, folder: str, trust_remote_code: bool) -> None:
        self.model = LocalModel.load(folder, trust_remote_code=trust_remote_code)
        self.card, self.head = self.model.card, ValueHead(self.model)
        try:
            self.head.load_state_dict(load_file(Path(folder, HEAD_FILE)))
        except (SafetensorError, RuntimeError):
            raise InputError(f"{Path(folder, HEAD_FILE)} is damaged; restore it, or train again") from None

    @torch.no_grad()
    def value(self, task: Task, problem: Problem, drafts: Sequence[Reply]) -> list[Valued]:
        network, found = self.model.network, dict[int, Valued]()
        fitting = [(at, each) for at, each in enumerate(mark(self.model, task, problem, drafts)) if each]
        for indices in passes(network, [each for _, each in fitting]) if fitting else ():
            places, batch = zip(*(fitting[index] for index in indices), strict=True)
            with self.model.autocast():
                chances = self.head(read(network, batch, None).hidden).double().sigmoid()
            for at, each, own in zip(
                places, batch, chances.split([len(each.ids) for each in batch]), strict=True
            ):
                tokens = len(each.ids) - 1 + len(each.prompt_ids) * (not found)
                found[at] = Valued(own[-1].item(), own[each.marks].tolist(), tokens)
        return [found.get(at, Valued(0.0, [], 0)) for at in range(len(drafts))]


class HubReward:
    card = Card()

    def __init__(self, name: str, trust_remote_code: bool) -> None:
        config = read_json(settings_folder(adapter_base(name) or name) / "config.json")
        kind, labels = (config.get("architectures") or [""])[0], len(config.get("id2label", ()))
        if labels > 2 or not kind.endswith(("SequenceClassification", "RewardModel")):
            raise InputError(
                f"{name} is no reward model; give a sequence classifier, or train one with train scorer"
            )
        network, self.tokenizer = load_pretrained(AutoModelForSequenceClassification, name, trust_remote_code)
        self.network = network.to(best_device()).eval()

    @torch.no_grad()
    def value(self, task: Task, problem: Problem, drafts: Sequence[Reply]) -> list[Valued]:
        """One at a time, since many of these models have no padding token."""
        return [self._value(self.card.write_prompt(task, problem), draft.text) for draft in drafts]

    def _value(self, prompt: str, response: str) -> Valued:
        tokenizer = self.tokenizer
        if tokenizer.chat_template:
            chat = as_messages((Turn.of("user", prompt), Turn.of("assistant", response)))
            inputs = tokenizer.apply_chat_template(chat, return_tensors="pt", return_dict=True)
        else:
            inputs = tokenizer(prompt.strip(), response, return_tensors="pt", verbose=False)
        tokens = inputs["input_ids"].shape[1]
        if tokens > min(
            tokenizer.model_max_length, getattr(self.network.config, "max_position_embeddings", tokens)
        ):
            return Valued(0.0, [], 0)
        logits = self.network(**inputs.to(self.network.device)).logits[0].double()
        return Valued((logits[-1] - logits[:-1].sum()).sigmoid().item(), [], tokens)
