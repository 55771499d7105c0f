"""The layers that a transformer is made of, each with its forward and backward pass over [token, channel]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tersely.models.cpu import attention, products, rows
from tersely.models.cpu.attention import COUNT, PREFIX, SPARE, START
from tersely.models.cpu.kernel import Array, empty
from tersely.models.cpu.vectors import LANES

# From this many rows on, it pays to rearrange the weights first. A large matrix needs more.
MANY_ROWS, MANY_ROWS_IF_LARGE, LARGE = 16, 160, 2**16
# `project_many` is cut to AVX2's registers. Elsewhere the BLAS library has wider ones, or a matrix unit.
AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"


@dataclass(slots=True)
class PassContext:
    """What the layers share in one pass over some tokens."""

    spans: Array  # see `attention`
    rope: dict[str | None, Array]  # rotations by kind of layer
    kept: dict["Layer", Array] | None = None  # inputs, where a backward pass is to follow
    recompute: bool = False  # keep the layers' inputs only, and run each layer again on the way back
    grad_of: Callable[[Tensor], Tensor] = torch.zeros_like  # where a parameter's is added up
    pairs: int = field(init=False)  # of a query and a key

    def __post_init__(self) -> None:
        self.pairs = int(self.spans[:, COUNT] @ (self.spans[:, START] + self.spans[:, COUNT]))


class Layer:
    cheap = False  # its output is made again for the backward pass rather than kept

    def forward(self, x: Array, context: PassContext) -> Array:
        raise NotImplementedError

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        """Add up the parameters' gradients and return that of `x`. Both arrays may be overwritten."""
        raise NotImplementedError


class Chain(Layer):
    def __init__(self, *parts: Layer | None) -> None:
        self.parts = [part for part in parts if part]

    def forward(self, x: Array, context: PassContext) -> Array:
        keep = False
        for part in self.parts:
            if keep and context.kept is not None:
                context.kept[part] = x
            x, keep = part.forward(x, context), not part.cheap
        return x

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        assert context.kept is not None
        context.kept[self.parts[0]] = x
        for before, part in zip([*self.parts[-2::-1], None], self.parts[::-1], strict=True):
            remade = before is not None and before.cheap
            given = (
                before.forward(context.kept[before], context) if before and remade else context.kept.pop(part)
            )
            dy = part.backward(given, dy, context)
        return dy


class Residual(Layer):
    """The input plus what each branch makes of it."""

    def __init__(self, *branches: Chain) -> None:
        self.branches = branches

    def forward(self, x: Array, context: PassContext) -> Array:
        kept, y = context.kept, x
        context.kept = None if context.recompute else kept
        for branch in self.branches:
            added = branch.forward(x, context)
            y = np.add(added, y, added)
        context.kept = kept
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        dx = dy
        for branch in self.branches:
            if context.recompute:
                branch.forward(x, context)
            added = branch.backward(x, dy.copy() if branch.parts[-1].cheap else dy, context)
            dx = np.add(added, dx, added)
        return dx


class Matrix:
    """One linear layer. `flipped` is for weights stored as [input, output]."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, flipped: bool = False) -> None:
        self.parameter, self.bias, self.flipped = weight, bias, flipped
        self.weight = weight.detach().T if flipped else weight.detach()
        self.outputs, inputs = self.weight.shape
        self.size = self.outputs * inputs
        self.many = MANY_ROWS_IF_LARGE if self.size >= LARGE else MANY_ROWS
        self.fits = self.outputs >= LANES and inputs % products.HALF == 0
        self.biases = np.zeros(self.outputs, np.float32) if bias is None else bias.detach().numpy()

    @cached_property
    def rows(self) -> Array:
        return self.weight.contiguous().numpy()

    def write(self, x: Array, y: Array, first: int) -> None:
        """Into the columns of `y` from `first` on."""
        if self.fits and (len(x) < self.many or AVX2):
            kernel = products.project if len(x) < self.many else products.project_many
            kernel((len(x) + 3) * self.size, x, self.rows, self.biases, y, first)
        else:
            out = torch.from_numpy(y[:, first : first + self.outputs])
            torch.addmm(torch.from_numpy(self.biases), torch.from_numpy(x), self.weight.T, out=out)

    def backward(self, x: Tensor, dy: Tensor, dx: Tensor | None, context: PassContext) -> Tensor:
        """The backward pass, which adds to `dx` if there is one."""
        if self.parameter.requires_grad:
            context.grad_of(self.parameter).addmm_(*((x.T, dy) if self.flipped else (dy.T, x)))
        if self.bias is not None and self.bias.requires_grad:
            context.grad_of(self.bias).add_(dy.sum(0))
        return dy @ self.weight if dx is None else dx.addmm_(dy, self.weight)


class Adapted(Matrix):
    """A frozen matrix plus `scale * up @ down`, as LoRA has it."""

    def __init__(self, base: Matrix, down: Matrix, up: Matrix, scale: float) -> None:
        self.base, self.down, self.up, self.scale, self.outputs = base, down, up, scale, base.outputs

    def write(self, x: Array, y: Array, first: int) -> None:
        self.base.write(x, y, first)
        self.up.write(self._narrow(x), added := empty(len(x), self.outputs), 0)
        y[:, first : first + self.outputs] += added

    def backward(self, x: Tensor, dy: Tensor, dx: Tensor | None, context: PassContext) -> Tensor:
        narrow = self.up.backward(torch.from_numpy(self._narrow(x.numpy())), dy, None, context)
        return self.down.backward(x, narrow * self.scale, self.base.backward(x, dy, dx, context), context)

    def _narrow(self, x: Array) -> Array:
        self.down.write(x, narrow := empty(len(x), self.down.outputs), 0)
        return narrow * self.scale


class Linear(Layer):
    """Matrices that read the same input, with their outputs side by side."""

    def __init__(self, *matrices: Matrix) -> None:
        self.matrices, self.widths = matrices, [matrix.outputs for matrix in matrices]
        self.width = sum(self.widths)

    def forward(self, x: Array, context: PassContext) -> Array:
        y, first = empty(len(x), self.width), 0
        for matrix in self.matrices:
            matrix.write(x, y, first)
            first += matrix.outputs
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        dx = None
        for matrix, own in zip(self.matrices, torch.from_numpy(dy).split(self.widths, 1), strict=True):
            dx = matrix.backward(torch.from_numpy(x), own, dx, context)
        assert dx is not None
        return dx.numpy()


class Norm(Layer):
    """LayerNorm if `centred`, and otherwise RMSNorm. `base` is added to the stored gains."""

    cheap = True

    def __init__(self, gain: Tensor, bias: Tensor | None, centred: bool, epsilon: float, base: float) -> None:
        self.parameters, affine = (gain, bias), np.zeros((2, len(gain)), np.float32)
        affine[0] = gain.detach().numpy() + base
        if bias is not None:
            affine[1] = bias.detach().numpy()
        self.settings = affine, centred, epsilon

    def forward(self, x: Array, context: PassContext) -> Array:
        y = empty(*x.shape)
        rows.normalise(8 * x.size, x, *self.settings, y)
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        sums = torch.zeros(torch.get_num_threads(), *self.settings[0].shape)
        rows.normalise_back(16 * x.size, x, *self.settings, dy, sums.numpy())
        for parameter, slope in zip(self.parameters, sums.sum(0), strict=True):
            if parameter is not None and parameter.requires_grad:
                context.grad_of(parameter).add_(slope)
        return dy


class Sections(Layer):
    """A norm of its own for each of the first runs of columns, such as the queries and the keys."""

    cheap = True

    def __init__(self, norms: Sequence[Norm], widths: Sequence[int]) -> None:
        self.sections = [(norm, slice(sum(widths[:i]), sum(widths[: i + 1]))) for i, norm in enumerate(norms)]

    def forward(self, x: Array, context: PassContext) -> Array:
        y = x.copy()
        for norm, columns in self.sections:
            y[:, columns] = norm.forward(x[:, columns].copy(), context)
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        for norm, columns in self.sections:
            dy[:, columns] = norm.backward(x[:, columns].copy(), dy[:, columns].copy(), context)
        return dy


@dataclass(eq=False)
class Activation(Layer):
    terms: Array  # see `rows._activation`
    gated: bool
    cheap = True

    def forward(self, x: Array, context: PassContext) -> Array:
        y = empty(len(x), x.shape[1] // (1 + self.gated))
        rows.activate(24 * y.size, x, self.terms, y)
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        rows.activate_back(32 * dy.size, x, self.terms, dy)
        return x


@dataclass(eq=False)
class Attention(Layer):
    layer: int
    columns: Array  # see `attention`
    width: int  # of the output
    rotation: str | None  # a key of `PassContext.rope`
    window: int
    scale: float

    def forward(self, x: Array, context: PassContext) -> Array:
        y, heads = empty(len(x), self.width), (context.spans, self.columns, context.rope[self.rotation])
        attention.attend(8 * context.pairs * self.width, x, *heads, self.layer, self.window, self.scale, y)
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        spans, heads = context.spans, (context.spans, self.columns, context.rope[self.rotation])
        dx = empty(len(x) + spans[:, START].sum(), x.shape[1])
        dx[len(x) :] = 0
        attention.attend_back(8 * context.pairs * self.width, x, *heads, self.window, self.scale, dy, dx)
        for prefix, spare, count in spans[spans[:, START] > 0][:, [PREFIX, SPARE, START]]:
            dx[prefix : prefix + count] += dx[spare : spare + count]
        return dx[: len(x)]
