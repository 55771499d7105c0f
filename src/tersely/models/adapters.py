"""LoRA, through PEFT. The adapters sit inside the Transformers model, which otherwise stays as it was."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from tersely.core.errors import InputError


def add_adapters(network: PreTrainedModel, rank: int, seed: int) -> None:
    """Freeze the network, and adapt every linear layer but its head."""
    from peft import LoraConfig, LoraModel  # slow to import

    flipped = any(type(module).__name__ == "Conv1D" for module in network.modules())
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=flipped)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        # It wraps the network, so it must not become one of the network's modules.
        vars(network)["tuner"] = LoraModel(network, config, "default").eval()
    for weight in network.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()


def adapted(network: PreTrainedModel) -> dict[str, Any]:
    return {name: module for name, module in network.named_modules() if hasattr(module, "base_layer")}


@contextmanager
def without_adapters(network: PreTrainedModel) -> Iterator[None]:
    for layer in adapted(network).values():
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in adapted(network).values():
            layer.enable_adapters(True)


def plain_weights(network: PreTrainedModel) -> dict[str, Tensor]:
    """The weights as they would be with the adapters merged, on the CPU."""
    if adapted(network):
        merge_adapters(network := copy.deepcopy(network))
    return {name: weight.detach().cpu() for name, weight in network.named_parameters()}


def merge_adapters(network: PreTrainedModel) -> None:
    """In fp32, since bf16 would round a small change away."""
    if tuner := vars(network).pop("tuner", None):
        tuner.to("cpu", torch.float32).merge_and_unload(safe_merge=True)
        vars(network).pop("peft_config", None)


def with_saved_adapter(network: PreTrainedModel, source: str) -> PreTrainedModel:
    """The network with a PEFT folder's adapter merged in."""
    from peft import PeftModel

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            return PeftModel.from_pretrained(network, source).merge_and_unload().requires_grad_()
    except (UserWarning, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"the adapter {source} does not fit its base model ({cause}); check both") from None
