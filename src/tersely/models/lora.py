"""LoRA, through PEFT. The adapter sits inside the Transformers model, which otherwise stays as it was."""

import warnings
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from tersely.core.errors import InputError


def adapter_of(network: PreTrainedModel) -> Any:
    """PEFT's wrapper, or None. It holds the network, so it is kept out of the network's own modules."""
    return vars(network).get("peft")


def add_adapter(network: PreTrainedModel, rank: int, seed: int) -> None:
    """Freeze the network, and adapt every linear layer but its head. One that has an adapter keeps it."""
    from peft import LoraConfig, PeftModel  # slow to import

    if not adapter_of(network):
        flipped = any(type(module).__name__ == "Conv1D" for module in network.modules())
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=flipped)
        config.base_model_name_or_path = network.name_or_path
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            vars(network)["peft"] = PeftModel(network, config).eval()


def load_adapter(network: PreTrainedModel, source: str) -> None:
    from peft import PeftModel

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            wrapper = PeftModel.from_pretrained(network, source, is_trainable=True, torch_device="cpu")
    except (UserWarning, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"the adapter {source} does not fit its base model ({cause}); check both") from None
    vars(network)["peft"] = wrapper.eval()


def save_adapter(network: PreTrainedModel, folder: Path) -> None:
    adapter_of(network).save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # an empty form


def merge_adapter(network: PreTrainedModel) -> None:
    """In fp32, since bf16 would round a small change away."""
    if wrapper := vars(network).pop("peft", None):
        wrapper.to("cpu", torch.float32).merge_and_unload(safe_merge=True).requires_grad_()
        vars(network).pop("peft_config", None)


def unmerge_adapter(network: PreTrainedModel) -> None:
    """Take the loaded adapter back out of fp32 weights that were saved with it merged in."""
    for layer in network.modules():
        if hasattr(layer, "merged_adapters"):
            layer.merged_adapters.append("default")
    adapter_of(network).unmerge_adapter()


def cast_base(network: PreTrainedModel, dtype: torch.dtype) -> None:
    """The adapter and the buffers, such as RoPE's frequencies, stay in fp32."""
    for weight in network.parameters():
        if not weight.requires_grad:
            weight.data = weight.data.to(dtype)
