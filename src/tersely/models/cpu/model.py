"""Read which parts a Transformers model has, and in what order. The parts use its weights in place."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from tersely.models.architectures import cache_shape, is_known
from tersely.models.cpu.kernel import Array, empty, padded
from tersely.models.cpu.layers import (
    Activation,
    Adapted,
    Attention,
    Chain,
    Linear,
    Matrix,
    Norm,
    PassContext,
    Residual,
    Sections,
)
from tersely.models.cpu.rows import GATE_TERMS
from tersely.models.cpu.vectors import LANES

TANH_GELU = (2 * math.sqrt(2 / math.pi), 0.044715 * 2 * math.sqrt(2 / math.pi))
GATES = {"silu": (1.0,), "gelu": None, "gelu_new": TANH_GELU, "gelu_pytorch_tanh": TANH_GELU}


def uses_kernels(network: PreTrainedModel) -> bool:
    config = network.config
    if hasattr(network, "sharded_forward") or getattr(network, "without_kernels", False):
        return False
    if not is_known(network) or network.device.type != "cpu" or torch.is_autocast_enabled("cpu"):
        return False
    capped = _first(config, "attn_logit_softcapping", "final_logit_softcapping")
    inner = _first(config, "intermediate_size", "n_inner") or 4 * config.hidden_size
    return network.dtype == torch.float32 and not capped and _gate(config) in GATES and inner % LANES == 0


class CpuModel:
    """It copies the norms' gains, so make a new one after the weights change."""

    def __init__(self, network: PreTrainedModel) -> None:
        self.config, base = network.config, network.base_model
        self.words, self.places = base.get_input_embeddings(), getattr(base, "wpe", None)
        self.word_scale = getattr(self.words, "scalar_embed_scale", 1.0)
        self.rotary: Any = getattr(base, "rotary_emb", None)
        self.layers, self.heads, self.channels = cache_shape(network)
        self.rope: dict[str | None, Array] = {None: empty(0, 0)}
        self.reach = 0  # positions that the rotations cover
        self.body = Chain(*(part for layer in _first(base, "layers", "h") for part in self._layer(layer)))
        self.last_norm = self._norm(_first(base, "norm", "final_layer_norm", "ln_f"))
        self.head = _matrix(network.get_output_embeddings())

    def embed(self, ids: Array, positions: Array) -> Array:
        """Also extends the rotations to these positions."""
        if (needed := positions.max() + 1) > self.reach:
            self.reach = 2 * needed + 256
            self.rope.update({kind: self._rotations(kind) for kind in self.rope if kind is not None})
        x = self.words.weight.detach().numpy()[ids] * self.word_scale
        return x if self.places is None else x + self.places.weight.detach().numpy()[positions]

    def embed_back(self, ids: Array, positions: Array, dx: Array, context: PassContext) -> None:
        for table, index, scale in ((self.words, ids, self.word_scale), (self.places, positions, 1.0)):
            if table is not None and table.weight.requires_grad:
                taught = index != table.padding_idx
                grads = torch.from_numpy(dx[taught] * scale)
                context.grad_of(table.weight).index_add_(0, torch.from_numpy(index[taught]), grads)

    def logits(self, hidden: Array) -> Array:
        """Rows are filled up to whole vectors with minus infinity, to an odd number that the cache likes."""
        logits = empty(len(hidden), padded(self.head.outputs) | LANES)
        logits[:, self.head.outputs :] = -np.inf
        self.head.write(hidden, logits, 0)
        return logits

    def _rotations(self, kind: str) -> Array:
        cosines, sines = self.rotary(torch.empty(0), torch.arange(self.reach)[None], *filter(None, [kind]))
        return torch.cat([each[0, :, : each.shape[2] // 2] for each in (cosines, sines)], 1).numpy()

    def _layer(self, layer: Any) -> list[Residual]:
        if hasattr(layer, "post_feedforward_layernorm"):
            names = ["input", "post_attention", "pre_feedforward", "post_feedforward"]
            norms = [getattr(layer, f"{name}_layernorm", None) for name in names]
        else:
            first, second = (
                _first(layer, "input_layernorm", "ln_1"),
                _first(layer, "post_attention_layernorm", "ln_2"),
            )
            norms = [first, None, second, None]
        before, after, before_mlp, after_mlp = (norm and self._norm(norm) for norm in norms)
        attention = Chain(before, *self._attention(_first(layer, "self_attn", "attention", "attn")), after)
        up = _matrices(layer.mlp, "gate_proj", "up_proj", "dense_h_to_4h", "c_fc")
        down = _matrices(layer.mlp, "down_proj", "dense_4h_to_h", "c_proj")
        activation = Activation(_gate_terms(_gate(self.config)), gated=len(up.matrices) == 2)
        mlp = Chain(before_mlp, up, activation, down, after_mlp)
        if getattr(layer, "use_parallel_residual", False):
            return [Residual(attention, mlp)]
        return [Residual(attention), Residual(mlp)]

    def _attention(self, module: Any) -> tuple[Linear, Sections | None, Attention, Linear]:
        inputs = _matrices(module, "q_proj", "k_proj", "v_proj", "query_key_value", "c_attn")
        starts, queries = np.arange(0, inputs.width, self.channels), self.config.num_attention_heads
        if hasattr(module, "query_key_value"):  # each head's query, key and value lie together
            columns = starts.reshape(self.heads, 3)
        else:
            columns = np.hstack([starts[:queries].reshape(self.heads, -1), starts[queries:].reshape(2, -1).T])
        norms = [self._norm(getattr(module, name)) for name in ("q_norm", "k_norm") if hasattr(module, name)]
        kind = None
        if self.rotary is not None and getattr(module, "use_rope", True):
            kind = module.layer_type if hasattr(self.rotary, "layer_types") else ""
            self.rope[kind] = self.rope[None]
        own = (
            module
            if hasattr(module, "sliding_window") or self.config.model_type != "mistral"
            else self.config
        )
        window = getattr(own, "sliding_window", None) or 2**40
        width = queries * self.channels
        attention = Attention(module.layer_idx, columns.copy(), width, kind, window, module.scaling)
        output = _matrices(module, "o_proj", "dense", "c_proj")
        return inputs, Sections(norms, inputs.widths) if norms else None, attention, output

    def _norm(self, module: Any) -> Norm:
        centred, epsilon = isinstance(module, nn.LayerNorm), _first(module, "variance_epsilon", "eps")
        base = 1.0 if self.config.model_type.startswith("gemma") else 0.0
        return Norm(module.weight, module.bias if centred else None, centred, epsilon, base)


def _first(owner: Any, *names: str) -> Any:
    """Architectures have different names for the same thing."""
    return next((value for name in names if (value := getattr(owner, name, None)) is not None), None)


def _matrix(module: Any) -> Matrix:
    if hasattr(module, "base_layer"):  # PEFT's
        if module.disable_adapters:
            return _matrix(module.base_layer)
        ((name, scale),) = module.scaling.items()
        base, down, up = map(_matrix, (module.base_layer, module.lora_A[name], module.lora_B[name]))
        return Adapted(base, down, up, scale)
    return Matrix(module.weight, module.bias, flipped=not isinstance(module, nn.Linear))


def _matrices(owner: nn.Module, *names: str) -> Linear:
    children = dict(owner.named_children())
    return Linear(*(_matrix(children[name]) for name in names if name in children))


def _gate(config: Any) -> str:
    return _first(config, "hidden_act", "hidden_activation", "activation_function")


@cache
def _gate_terms(name: str) -> Array:
    """SiLU and GELU are `x * sigmoid(an odd polynomial)`: exactly, or for erf's GELU to within 1e-7."""
    terms = GATES[name]
    if terms is None:
        x = np.linspace(0.01, 6, 600)
        below = np.vectorize(math.erfc)(x / math.sqrt(2)) / 2
        logit, weight = np.log((1 - below) / below), x * below * (1 - below)
        terms = tuple(np.polynomial.polynomial.polyfit(x**2, logit / x, GATE_TERMS - 1, w=x * weight))
    return np.array([*terms, *[0] * (GATE_TERMS - len(terms)), 36], np.float32)
