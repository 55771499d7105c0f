"""Load a Transformers model for a device and a dtype."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
import transformers
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from tersely.core.errors import InputError
from tersely.models import quantized
from tersely.models.architectures import ARCHITECTURES
from tersely.models.cpu.model import has_kernels
from tersely.models.lora import cast_base, load_adapter, merge_adapter, unmerge_adapter
from tersely.models.metadata import ModelMetadata
from tersely.models.sources import ADAPTER_FOLDER, adapter_base, read_json, settings_folder

BACKEND = "TERSELY_SAMPLER"

transformers.utils.logging.disable_progress_bar()


class Placement(NamedTuple):
    device: torch.device
    dtype: torch.dtype  # of the arithmetic; weights that are trained stay in fp32
    int8: bool = False  # on a CPU, the products with frozen weights, and all of a sampler's, are in 8 bits

    @property
    def name(self) -> str:
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")

    @classmethod
    def choose(cls, device: str = "auto", dtype: str = "auto", source: str | Path | None = None) -> Self:
        """On most CPUs a bf16 product is hundreds of times slower than fp32, whatever the checkpoint says.

        Given a `source`, "auto" is int8 on a CPU if the model is large and the kernels can run it.
        """
        best = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        if device not in ("auto", "cpu", best.type):
            raise InputError(f'there is no {device} device here; set device = "{best.type}"')
        chosen = best if device == "auto" else torch.device(device)
        if dtype == "int8" and device not in ("auto", "cpu"):
            raise InputError('int8 is for CPUs; set dtype = "auto", or device = "cpu"')
        if dtype == "int8" or (dtype == "auto" and chosen.type == "cpu" and source and _suits_int8(source)):
            return cls(torch.device("cpu"), torch.float32, int8=True)
        if chosen.type == "cuda":  # by its index, as each thread has a current device of its own
            chosen = torch.device("cuda", torch.cuda.current_device())
        if dtype == "auto":
            native = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            dtype = "bfloat16" if native else "float32"
        return cls(chosen, getattr(torch, dtype))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def _suits_int8(source: str | Path) -> bool:
    config = read_json(settings_folder(adapter_base(source) or source) / "config.json")
    if config.get("model_type") not in ARCHITECTURES or "quantization_config" in config:
        return False
    if os.environ.get(BACKEND, "local") != "local" or ModelMetadata.stored(settings_folder(source)).thoughts:
        return False
    with torch.device("meta"), suppress(ValueError):  # loading will say what is wrong with the config
        outline = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
        return has_kernels(outline) and outline.num_parameters() >= quantized.LARGE
    return False


def load_pretrained(
    kind: Any, source: str | Path, dtype: torch.dtype, trust_remote_code: bool, keep_adapter: bool = False
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """On the CPU. Below fp32 an adapter is kept apart from its base, as merging would round most of it away.

    In int8, a model that was saved merged is a base like any other.
    """
    base, trust = adapter_base(source), {"trust_remote_code": trust_remote_code}
    own_words = not base or (settings_folder(source) / "tokenizer_config.json").is_file()
    exact, merged = dtype == torch.float32, Path(source, ADAPTER_FOLDER)
    unmerging = merged.is_dir() and (keep_adapter or not exact) and dtype != torch.int8
    stored = torch.float32 if unmerging else "auto" if dtype == torch.int8 else dtype
    open_weights = partial(kind.from_pretrained, base or source, dtype=stored, **trust)
    try:
        network, report = open_weights(output_loading_info=True)
        if dtype == torch.int8 and not report["missing_keys"]:
            if not has_kernels(network):
                raise InputError(f"{source}'s architecture cannot run in int8; set the dtype to float32")
            quantized.quantize(network, open_weights, backward=keep_adapter)
        tokenizer = AutoTokenizer.from_pretrained(source if own_words else base, **trust)
        if base or unmerging:
            load_adapter(network, str(source if base else merged))
    except (OSError, ValueError, SafetensorError) as error:
        if isinstance(error, InputError):
            raise
        if "trust_remote_code" in str(error):
            remedy = "if you trust it, pass --trust-remote-code"
            raise InputError(f"{source} needs its own code; {remedy}") from None
        found, cause = Path(source).is_dir(), str(error).strip().splitlines()[0]
        remedy = "restore its files" if found else "give a run folder, a model folder or a Hub name"
        raise InputError(f"cannot load the model {source} ({cause}); {remedy}") from None
    if missing := sorted(report["missing_keys"]):  # Transformers would fill them in at random
        raise InputError(
            f"{base or source} lacks {len(missing):,} of the weights that {type(network).__name__} needs, "
            f"such as {missing[0]}; give a model of that kind, or restore its files"
        )
    if unmerging:
        unmerge_adapter(network)
        cast_base(network, dtype)
    elif exact:
        merge_adapter(network)
    return network, tokenizer


def unsharded(tensor: Any) -> torch.Tensor:
    """The whole of a tensor that FSDP may have sharded. Every process must ask for it."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
