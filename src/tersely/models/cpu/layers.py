"""The layers that a transformer is made of, each with its forward and backward pass over [token, channel]."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tersely.models.cpu import attention, rows
from tersely.models.cpu.attention import PREFIX, SPARE, START
from tersely.models.cpu.context import PassContext
from tersely.models.cpu.kernel import Array, empty
from tersely.models.cpu.matrices import Inputs, Matrix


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


class Segment(Chain):
    """Blocks that keep nothing for the backward pass, which runs them again."""

    def forward(self, x: Array, context: PassContext) -> Array:
        kept, context.kept = context.kept, None
        y, context.kept = super().forward(x, context), kept
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        super().forward(x, context)
        return super().backward(x, dy, context)


class Residual(Layer):
    """A block: the input plus what each branch makes of it."""

    def __init__(self, *branches: Chain) -> None:
        self.branches = branches

    def forward(self, x: Array, context: PassContext) -> Array:
        kept, y = context.kept, x
        context.kept = None if context.recompute else kept
        for branch in self.branches:
            added = branch.forward(x, context)
            context.run(rows.add, 4 * y.size, y, added)
            y = added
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


class Linear(Layer):
    """Matrices that read the same input, with their outputs side by side."""

    def __init__(self, *matrices: Matrix) -> None:
        self.matrices, self.widths = matrices, [matrix.outputs for matrix in matrices]
        self.width = sum(self.widths)

    def forward(self, x: Array, context: PassContext) -> Array:
        inputs, y, first = Inputs(x, context), context.empty(len(x), self.width), 0
        for matrix in self.matrices:
            matrix.write(inputs, y, first)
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
        affine[0] = gain.detach().float().numpy() + base
        if bias is not None:
            affine[1] = bias.detach().float().numpy()
        self.settings = affine, centred, float(epsilon)

    def forward(self, x: Array, context: PassContext) -> Array:
        self.write(x, y := context.empty(*x.shape), (0, x.shape[1]), context)
        return y

    def write(self, x: Array, y: Array, columns: tuple[int, int], context: PassContext) -> None:
        context.run(rows.normalise, 8 * x.size, x, *self.settings, *columns, y)

    def backward(
        self, x: Array, dy: Array, context: PassContext, columns: tuple[int, int] | None = None
    ) -> Array:
        sums = torch.zeros(torch.get_num_threads(), *self.settings[0].shape)
        rows.normalise_back(16 * x.size, x, *self.settings, *(columns or (0, x.shape[1])), dy, sums.numpy())
        for parameter, slope in zip(self.parameters, sums.sum(0), strict=True):
            if parameter is not None and parameter.requires_grad:
                context.grad_of(parameter).add_(slope)
        return dy


class Sections(Layer):
    """A norm of its own for each of the first runs of columns, such as the queries and the keys."""

    cheap = True

    def __init__(self, norms: Sequence[Norm], widths: Sequence[int]) -> None:
        self.sections = [(norm, (sum(widths[:i]), sum(widths[: i + 1]))) for i, norm in enumerate(norms)]

    def forward(self, x: Array, context: PassContext) -> Array:
        context.run(rows.copy, 4 * x.size, x, y := context.empty(*x.shape))
        for norm, columns in self.sections:
            norm.write(x, y, columns, context)
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        for norm, columns in self.sections:
            norm.backward(x, dy, context, columns)
        return dy


@dataclass(eq=False)
class Activation(Layer):
    terms: Array  # see `rows._activation`
    gated: bool
    cheap = True

    def forward(self, x: Array, context: PassContext) -> Array:
        y = context.empty(len(x), x.shape[1] // (1 + self.gated))
        context.run(rows.activate, 32 * y.size, x, self.terms, y)
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        rows.activate_back(32 * dy.size, x, self.terms, dy)
        return x


@dataclass(eq=False)
class Attention(Layer):
    layer: int
    columns: Array  # see `attention`, like the next
    kind: Array
    channels: int
    rotation: str | None  # a key of `PassContext.rope`
    window: int
    scale: float

    def forward(self, x: Array, context: PassContext) -> Array:
        y = context.empty(len(x), self.columns[:, 2:].size * self.channels)
        given = x, context.spans, self.columns, context.rope[self.rotation], self.kind, self.layer
        if context.spans[0, attention.TABLE]:
            context.run(attention.remember, 32 * x.size, *given, self.channels)
        context.run(attention.attend, 8 * context.pairs * y.shape[1], *given, self.window, self.scale, y)
        return y

    def backward(self, x: Array, dy: Array, context: PassContext) -> Array:
        spans, heads = context.spans, (context.spans, self.columns, context.rope[self.rotation])
        dx = empty(len(x) + spans[:, START].sum(), x.shape[1])
        dx[len(x) :] = 0
        attention.attend_back(8 * context.pairs * dy.shape[1], x, *heads, self.window, self.scale, dy, dx)
        for prefix, spare, count in spans[spans[:, START] > 0][:, [PREFIX, SPARE, START]]:
            dx[prefix : prefix + count] += dx[spare : spare + count]
        return dx[: len(x)]
