"""Read which parts a Transformers model has, and in what order. The parts use its weights in place."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tersely.models.architectures import cache_shape, is_known
from tersely.models.cpu import rows
from tersely.models.cpu.attention import COUNT, START
from tersely.models.cpu.context import PassContext
from tersely.models.cpu.kernel import Array, as_array, empty, padded
from tersely.models.cpu.layers import Activation, Attention, Chain, Linear, Norm, Residual, Sections
from tersely.models.cpu.matrices import Adapted, Fp32Matrix, Inputs, Int8Matrix, Matrix, pack_int8
from tersely.models.cpu.rows import GATE_TERMS, ID, POSITION
from tersely.models.cpu.vectors import LANES

# Below this width the products are too small to share between cores, so each core takes rows of its own.
NARROW = 192
ROTATIONS = 1024  # positions whose angles are worked out together, so that none depends on how many there are
TANH_GELU = (2 * math.sqrt(2 / math.pi), 0.044715 * 2 * math.sqrt(2 / math.pi))
GATES = {"silu": (1.0,), "gelu": None, "gelu_new": TANH_GELU, "gelu_pytorch_tanh": TANH_GELU}


def has_kernels(network: PreTrainedModel) -> bool:
    """Whether they cover its architecture."""
    config = network.config
    if not is_known(network) or _first(config, "attn_logit_softcapping", "final_logit_softcapping"):
        return False
    inner = _first(config, "intermediate_size", "n_inner") or 4 * config.hidden_size
    return _gate(config) in GATES and inner % LANES == 0


def is_int8(network: PreTrainedModel) -> bool:
    """Whether its linear layers have been given 8-bit weights, which are used in place of their own."""
    return getattr(network, "int8", False)


def uses_kernels(network: PreTrainedModel) -> bool:
    if hasattr(network, "sharded_forward") or getattr(network, "without_kernels", False):
        return False
    if not has_kernels(network) or network.device.type != "cpu" or torch.is_autocast_enabled("cpu"):
        return False
    return network.dtype == torch.float32 or is_int8(network)


class CpuModel:
    """It copies some of the weights, so make a new one after they change.

    With `int8`, an fp32 network's matrices are quantized here and now. In 8 bits, keys and values are bf16.
    """

    def __init__(self, network: PreTrainedModel, int8: bool = False) -> None:
        self.config, base, self.int8 = network.config, network.base_model, int8 or is_int8(network)
        words, places = base.get_input_embeddings(), getattr(base, "wpe", None)
        self.tables = [(words, as_array(words.weight), ID, float(getattr(words, "scalar_embed_scale", 1)))]
        self.tables += [] if places is None else [(places, as_array(places.weight), POSITION, 1.0)]
        self.rotary: Any = getattr(base, "rotary_emb", None)
        self.layers, self.heads, self.channels = cache_shape(network)
        self.cached = np.empty(0, np.uint16 if self.int8 else np.float32)  # it stands for their type
        self.rope: dict[str | None, Array] = {None: empty(0, 0)}
        self.reach = 0  # positions that the rotations cover
        self.body = Chain(*(part for layer in _first(base, "layers", "h") for part in self._layer(layer)))
        self.last_norm = self._norm(_first(base, "norm", "final_layer_norm", "ln_f"))
        self.head = self._matrix(network.get_output_embeddings())

    def context(self, spans: Array, **settings: Any) -> PassContext:
        ends = spans[:, START] + spans[:, COUNT]
        self.extend(int(ends.max()))
        return PassContext(spans, int(spans[:, COUNT] @ ends), self.rope, **settings)

    def extend(self, positions: int) -> None:
        """Make the rotations reach that far."""
        if positions > self.reach:
            starts = range(self.reach, reach := padded(max(positions, 2 * self.reach), ROTATIONS), ROTATIONS)
            for kind in (kind for kind in self.rope if kind is not None):
                known = [self.rope[kind]] if self.reach else []
                self.rope[kind] = np.vstack(
                    [*known, *(_rotations(self.rotary, kind, start) for start in starts)]
                )
            self.reach = reach

    def embed(self, tokens: Array, context: PassContext) -> Array:
        """Each row of `tokens` is an id and a position."""
        x = context.empty(len(tokens), self.config.hidden_size)
        for _, table, field, scale in self.tables:
            context.run(rows.embed, 4 * x.size, tokens, field, table, scale, x, field != ID)
        return x

    def embed_back(self, tokens: Array, dx: Array, context: PassContext) -> None:
        for module, _, field, scale in self.tables:
            if module.weight.requires_grad:
                taught = (index := tokens[:, field]) != module.padding_idx
                grads = torch.from_numpy(dx[taught] * scale)
                context.grad_of(module.weight).index_add_(0, torch.from_numpy(index[taught]), grads)

    def hidden(self, tokens: Array, context: PassContext) -> Array:
        return self.last_norm.forward(self.body.forward(self.embed(tokens, context), context), context)

    def logits(self, hidden: Array, context: PassContext) -> Array:
        """Rows are longer than the vocabulary: an odd number of whole vectors, which the cache likes."""
        logits = context.empty(len(hidden), padded(self.head.outputs) | LANES)
        self.head.write(Inputs(hidden, context), logits, 0)
        return logits

    def _matrix(self, module: Any) -> Matrix:
        if hasattr(module, "base_layer"):  # PEFT's
            if module.disable_adapters:
                return self._matrix(module.base_layer)
            ((name, scale),) = module.scaling.items()
            down, up = Fp32Matrix(module.lora_A[name].weight), Fp32Matrix(module.lora_B[name].weight)
            return Adapted(self._matrix(module.base_layer), down, up, scale)
        if not self.int8:
            return Fp32Matrix(module.weight, module.bias, flipped=not isinstance(module, nn.Linear))
        packed = module.packed if hasattr(module, "packed") else pack_int8(by_output(module))
        return Int8Matrix(len(by_output(module)), packed, getattr(module, "transposed", None), module.bias)

    def _matrices(self, owner: nn.Module, *names: str) -> Linear:
        children = dict(owner.named_children())
        return Linear(*(self._matrix(children[name]) for name in names if name in children))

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
        up = self._matrices(layer.mlp, "gate_proj", "up_proj", "dense_h_to_4h", "c_fc")
        down = self._matrices(layer.mlp, "down_proj", "dense_4h_to_h", "c_proj")
        activation = Activation(_gate_terms(_gate(self.config)), gated=len(up.matrices) == 2)
        mlp = Chain(before_mlp, up, activation, down, after_mlp)
        if getattr(layer, "use_parallel_residual", False):
            return [Residual(attention, mlp)]
        return [Residual(attention), Residual(mlp)]

    def _attention(self, module: Any) -> tuple[Linear, Sections | None, Attention, Linear]:
        inputs = self._matrices(module, "q_proj", "k_proj", "v_proj", "query_key_value", "c_attn")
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
        shape = columns.copy(), self.cached, self.channels
        attention = Attention(module.layer_idx, *shape, kind, window, float(module.scaling))
        output = self._matrices(module, "o_proj", "dense", "c_proj")
        return inputs, Sections(norms, inputs.widths) if norms else None, attention, output

    def _norm(self, module: Any) -> Norm:
        centred, epsilon = isinstance(module, nn.LayerNorm), _first(module, "variance_epsilon", "eps")
        base = 1.0 if self.config.model_type.startswith("gemma") else 0.0
        return Norm(module.weight, module.bias if centred else None, centred, epsilon, base)


def _first(owner: Any, *names: str) -> Any:
    """Architectures have different names for the same thing."""
    return next((value for name in names if (value := getattr(owner, name, None)) is not None), None)


@lru_cache(8)
def _rotations(rotary: Any, kind: str, start: int) -> Array:
    cosines, sines = rotary(
        torch.empty(0), torch.arange(start, start + ROTATIONS)[None], *filter(None, [kind])
    )
    return torch.cat([each[0, :, : each.shape[2] // 2] for each in (cosines, sines)], 1).numpy()


def by_output(module: Any) -> Tensor:
    """A linear layer's weights as [output, input]. GPT-2 stores them the other way round."""
    return module.weight.detach() if isinstance(module, nn.Linear) else module.weight.detach().T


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
