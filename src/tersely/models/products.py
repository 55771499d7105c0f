"""A quicker linear layer for the few rows of a decoding step on a CPU."""

import math

import torch
from torch import Tensor, nn

FEW_ROWS = 96
LARGE = 2**16  # weights; a smaller matrix stays in the processor's cache
PANEL = 192  # outputs at most, and a multiple of 16


class PanelLinear(nn.Linear):
    """With few rows, the BLAS library uses one core or copies the whole matrix first.

    A batched product over panels of the same weights avoids both, and needs no second copy of them.
    """

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not 0 < input.numel() <= FEW_ROWS * self.in_features:
            return super().forward(input)
        width = math.gcd(PANEL, self.out_features // 2)
        panels, rows = self.weight.view(-1, width, self.in_features), input.reshape(1, -1, self.in_features)
        if rows.shape[1] == 1:
            output = torch.bmm(panels, rows.mT.expand(len(panels), -1, -1))
        else:
            output = torch.bmm(rows.expand(len(panels), -1, -1), panels.mT).transpose(0, 1)
        output = output.reshape(*input.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


def use_panels(network: nn.Module) -> None:
    for layer in network.modules():
        wide = type(layer) is nn.Linear and layer.weight.numel() >= LARGE and layer.out_features % 32 == 0
        if wide and layer.weight.is_cpu:
            layer.__class__ = PanelLinear
