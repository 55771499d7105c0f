"""LoRA, through PEFT. The adapters sit inside the Transformers model, which otherwise stays as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel


def add_adapters(network: PreTrainedModel, rank: int, seed: int) -> None:
    """Freeze the network, and adapt every linear layer but its head."""
    from peft import LoraConfig, inject_adapter_in_model  # slow to import

    flipped = any(type(module).__name__ == "Conv1D" for module in network.modules())
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=flipped)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        inject_adapter_in_model(config, network).eval()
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


@torch.no_grad()
def plain_weights(network: PreTrainedModel) -> dict[str, Tensor]:
    """The weights as they would be with the adapters merged, on the CPU."""
    weights = {
        name.replace(".base_layer", ""): weight.detach().cpu()
        for name, weight in network.named_parameters()
        if ".lora_" not in name
    }
    for name, layer in adapted(network).items():
        weights[f"{name}.weight"] = (
            weights[f"{name}.weight"] + layer.get_delta_weight("default").float().cpu()
        )
    return weights


def merge_adapters(network: PreTrainedModel) -> None:
    """In fp32, since bf16 would round a small change away."""
    if layers := adapted(network):
        network.to("cpu", torch.float32)
        for name, layer in layers.items():
            layer.merge()
            network.set_submodule(name, layer.base_layer)
        del network.peft_config
