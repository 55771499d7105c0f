"""The weights of one linear layer, in each form that they can take, with the products that suit it."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tersely.models.cpu import int8, products
from tersely.models.cpu.context import PassContext
from tersely.models.cpu.kernel import Array, as_array, empty, padded
from tersely.models.cpu.tiles import RECORD
from tersely.models.cpu.vectors import LANES

SMALL = 2**17  # weights; so few are copied into the order in which they are read


class Inputs:
    """Rows that several matrices read. Their 8-bit form is made once."""

    def __init__(self, rows: Array, context: PassContext) -> None:
        self.rows, self.context, self.records = rows, context, list[Array]()

    def quantized(self) -> Array:
        if not self.records:
            x, context = self.rows, self.context
            self.records.append(context.empty(len(x), RECORD * int8.blocks_of(x.shape[1])[1], np.uint8))
            context.run(int8.quantize, 24 * x.size, x, self.records[0])
        return self.records[0]


class Matrix(Protocol):
    outputs: int

    def write(self, x: Inputs, y: Array, first: int) -> None:
        """Into the columns of `y` from `first` on."""

    def backward(self, x: Tensor, dy: Tensor, dx: Tensor | None, context: PassContext) -> Tensor:
        """The backward pass, which adds to `dx` if there is one."""


def _biases(bias: Tensor | None, outputs: int) -> Array:
    return np.zeros(outputs, np.float32) if bias is None else bias.detach().float().numpy()


class Fp32Matrix:
    """`flipped` is for weights stored as [input, output]. A small one is copied when it is first used."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, flipped: bool = False) -> None:
        self.parameter, self.bias, self.flipped = weight, bias, flipped
        self.weight = weight.detach().T if flipped else weight.detach()
        self.outputs, inputs = self.weight.shape
        self.size, self.biases = self.outputs * inputs, _biases(bias, self.outputs)
        self.in_place = self.size > SMALL and self.outputs >= LANES and inputs % LANES == 0
        self.stored = dict[str, Array]()

    def write(self, x: Inputs, y: Array, first: int) -> None:
        if not self.in_place:
            return self.write_panels(x, y, first, add=False)
        if "rows" not in self.stored:
            self.stored["rows"] = as_array(self.weight)
        work = (len(y) + 3) * self.size
        return x.context.run(products.project, work, x.rows, self.stored["rows"], self.biases, y, first)

    def write_panels(self, x: Inputs, y: Array, first: int, add: bool, scale: float = 1.0) -> None:
        if "panels" not in self.stored:
            self.stored["panels"] = panels = empty(padded(self.outputs) // LANES, self.weight.shape[1], LANES)
            products.to_panels(self.size, as_array(self.weight), scale, panels)
        work, arguments = len(x.rows) * self.size, (x.rows, self.stored["panels"], self.biases, y, first, add)
        x.context.run(products.project_panels, work, *arguments)

    def backward(self, x: Tensor, dy: Tensor, dx: Tensor | None, context: PassContext) -> Tensor:
        if self.parameter.requires_grad:
            context.grad_of(self.parameter).addmm_(*((x.T, dy) if self.flipped else (dy.T, x)))
        if self.bias is not None and self.bias.requires_grad:
            context.grad_of(self.bias).add_(dy.sum(0))
        return dy @ self.weight if dx is None else dx.addmm_(dy, self.weight)


def pack_int8(weight: Tensor) -> Array:
    """From [output, input]."""
    packed = empty(*int8.packed_shape(*weight.shape), dtype=np.uint8)
    int8.pack(24 * weight.numel(), as_array(weight), packed)
    return packed


class Int8Matrix:
    """Frozen weights in 8 bits. A backward pass needs them `transposed` too."""

    def __init__(self, outputs: int, packed: Array, transposed: Array | None, bias: Tensor | None) -> None:
        self.outputs, self.packed, self.transposed = outputs, packed, transposed
        self.biases = _biases(bias, outputs)

    def write(self, x: Inputs, y: Array, first: int) -> None:
        work = (len(y) + 3) * self.packed.size
        x.context.run(int8.project, work, x.quantized(), self.packed, self.biases, y, first, False)

    def backward(self, x: Tensor, dy: Tensor, dx: Tensor | None, context: PassContext) -> Tensor:
        assert self.transposed is not None
        records, out = (
            Inputs(as_array(dy), context).quantized(),
            empty(*x.shape) if dx is None else dx.numpy(),
        )
        work, zeros = len(x) * self.transposed.size, _biases(None, x.shape[1])
        int8.project(work, records, self.transposed, zeros, out, 0, dx is not None)
        return torch.from_numpy(out)


class Adapted:
    """A frozen matrix plus `scale * up @ down`, as LoRA has it."""

    def __init__(self, base: Matrix, down: Fp32Matrix, up: Fp32Matrix, scale: float) -> None:
        self.base, self.down, self.up, self.scale, self.outputs = base, down, up, float(scale), base.outputs

    def write(self, x: Inputs, y: Array, first: int) -> None:
        self.base.write(x, y, first)
        self.up.write_panels(self._narrow(x), y, first, add=True)

    def backward(self, x: Tensor, dy: Tensor, dx: Tensor | None, context: PassContext) -> Tensor:
        narrow = torch.from_numpy(self._narrow(Inputs(x.numpy(), context)).rows)
        d_narrow = self.up.backward(narrow, dy, None, context) * self.scale
        return self.down.backward(x, d_narrow, self.base.backward(x, dy, dx, context), context)

    def _narrow(self, x: Inputs) -> Inputs:
        narrow = x.context.empty(len(x.rows), self.down.outputs)
        self.down.write_panels(x, narrow, 0, add=False, scale=self.scale)
        return Inputs(narrow, x.context)
