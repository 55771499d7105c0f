"""Write a model with 8-bit weights and inputs, in the compressed-tensors format that vLLM reads."""

import json
from pathlib import Path

import torch
from huggingface_hub import cached_assets_path
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

INT8 = {"num_bits": 8, "type": "int", "symmetric": True}
SCHEME = {
    "targets": ["Linear"],
    "weights": INT8 | {"strategy": "channel", "dynamic": False},
    "input_activations": INT8 | {"strategy": "token", "dynamic": True},
}


def converted(source: str) -> Path:
    """Rounded to nearest, which is as fast as any calibrated one. A Hub model's is kept for the next run."""
    folder = cached_assets_path("tersely", "benchmarks", source.strip("/")) / "w8a8"
    if Path(source).exists() or not (folder / "config.json").exists():
        network, tensors = AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16), {}
        for name, weight in network.named_parameters():
            tensors[name] = weight.detach()
            if name.endswith("proj.weight"):
                tensors[f"{name}_scale"] = scale = tensors[name].float().abs().amax(1, keepdim=True) / 127
                tensors[name] = (tensors[name] / scale).round().char()
        folder.mkdir(exist_ok=True)
        save_file(tensors, folder / "model.safetensors")
        method = {"quant_method": "compressed-tensors", "format": "int-quantized", "ignore": ["lm_head"]}
        config = network.config.to_diff_dict() | {
            "quantization_config": method | {"config_groups": {"0": SCHEME}}
        }
        (folder / "config.json").write_text(json.dumps(config))
    return folder
