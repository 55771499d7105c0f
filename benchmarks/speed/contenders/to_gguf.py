"""Write a Llama, SmolLM3 or GPT-NeoX model as a GGUF file."""

import json
import subprocess
from pathlib import Path

import gguf
import torch
from huggingface_hub import cached_assets_path
from transformers import AutoModelForCausalLM, AutoTokenizer


def add_tokenizer(writer: gguf.GGUFWriter, source: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids, kinds = range(len(tokenizer)), gguf.TokenType
    special = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(ids))
    writer.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in ids])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_chat_template(tokenizer.chat_template)


def convert(source: str, path: Path, chat: bool = False, fp32: bool = True) -> None:
    """Prompts that go as ids need no tokenizer. `chat` adds SmolLM2's."""
    network = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32 if fp32 else torch.bfloat16)
    config, llama = network.config, network.config.model_type != "gpt_neox"
    architecture = gguf.MODEL_ARCH[config.model_type.replace("_", "").upper()]
    heads, rope = config.num_attention_heads, config.rope_parameters
    channels = config.hidden_size // heads
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(heads)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(channels * rope.get("partial_rotary_factor", 1)))
    if llama:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    else:
        writer.add_parallel_residual(config.use_parallel_residual)
        writer.add_layer_norm_eps(config.layer_norm_eps)
    if chat:
        add_tokenizer(writer, source)
    else:
        writer.add_tokenizer_model("llama")
        writer.add_token_list([f"{token}_" for token in range(config.vocab_size)])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, tensor in network.state_dict().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbouring channels
            tensor = tensor.unflatten(0, (-1, 2, channels // 2)).transpose(1, 2).flatten(0, 2)
        elif "query_key_value" in name:  # and wants all the queries, then the keys, then the values
            tensor = tensor.unflatten(0, (heads, 3, channels)).transpose(0, 1).flatten(0, 2)
        if not (llama and name == "lm_head.weight" and config.tie_word_embeddings):
            own = names.get_name(name, (".weight", ".bias"))
            if fp32 or tensor.ndim == 1:
                writer.add_tensor(own, tensor.float().numpy())
            else:
                writer.add_tensor(
                    own, tensor.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16
                )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def converted(source: str, kind: str, programs: str) -> Path:
    """As F32, or as llama.cpp's `programs` quantize it. A Hub model's files are kept for the next run."""
    path = cached_assets_path("tersely", "benchmarks", source.strip("/")) / f"{kind}.gguf"
    if Path(source).exists() or not path.exists():
        convert(source, whole := path.with_name("whole"), fp32=kind == "F32")
        if kind == "F32":
            return whole.replace(path)
        subprocess.run([Path(programs, "llama-quantize"), whole, path, kind], check=True, capture_output=True)
        whole.unlink()
    return path
