"""What is known about particular Transformers architectures."""

from transformers import PreTrainedModel

# Their logits are the output embeddings of their last hidden state, and each is tested against plain
# Transformers. Any other architecture is run only through its own `forward`.
ARCHITECTURES = {"gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "olmo2"}
ARCHITECTURES |= {"qwen2", "qwen3", "smollm3"}


def is_known(network: PreTrainedModel) -> bool:
    config = network.config
    # These rotations depend on the longest sequence in the call, which would let one row change another.
    shifting = any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope"))
    return config.model_type in ARCHITECTURES and not shifting and not hasattr(network, "thoughts")


def cache_shape(network: PreTrainedModel) -> tuple[int, int, int]:
    """The KV cache's layers, heads and channels."""
    config = network.config.get_text_config()
    heads = config.num_attention_heads
    channels = getattr(config, "head_dim", None) or config.hidden_size // heads
    return config.num_hidden_layers, getattr(config, "num_key_value_heads", None) or heads, channels
