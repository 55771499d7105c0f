"""Billions of multiplications a second in tersely's products and PyTorch's, with weights from memory."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from limits import onednn_product

from tersely.models.cpu.context import PassContext
from tersely.models.cpu.kernel import empty
from tersely.models.cpu.matrices import Fp32Matrix, Inputs, Int8Matrix, Matrix, pack_int8

OUTPUTS, INPUTS, COPIES = 11008, 2048, 8  # one of SmolLM3's matrices, often enough to outgrow any cache
ROWS = (1, 4, 8, 16, 64, 256)

argparse.ArgumentParser(description=__doc__).parse_args()
weights = [torch.randn(OUTPUTS, INPUTS) for _ in range(COPIES)]
began = time.perf_counter()
quantized = [torch.quantize_per_tensor(weight, 0.03, 0, torch.qint8) for weight in weights]
fbgemm = [torch.ops.quantized.linear_prepack(each, None) for each in quantized]
seconds = (time.perf_counter() - began) / (COPIES * OUTPUTS * INPUTS)
print(f"fbgemm packs a billion weights in {1e9 * seconds:.1f} s")
ours = [Int8Matrix(OUTPUTS, pack_int8(weight), None, None) for weight in weights]


def contenders(x: torch.Tensor) -> dict[str, list[Callable[[], object]]]:
    y = empty(len(x), OUTPUTS)

    def write(matrix: Matrix) -> None:
        matrix.write(Inputs(x.numpy(), PassContext()), y, 0)

    return {
        "tersely, int8": [partial(write, matrix) for matrix in ours],
        "oneDNN, int8": [onednn_product(OUTPUTS, INPUTS, len(x)) for _ in weights],
        "fbgemm, int8": [partial(torch.ops.quantized.linear_dynamic, x, each, False) for each in fbgemm],
        "torch._int_mm": [partial(torch._int_mm, x.char(), each.int_repr().T) for each in quantized],
        "tersely, fp32": [partial(write, Fp32Matrix(weight)) for weight in weights],
        "torch.mm": [partial(torch.mm, x, weight.T, out=torch.from_numpy(y)) for weight in weights],
    }


rates: dict[str, dict[int, list[float]]] = {}
for rows in ROWS:
    for name, calls in [*contenders(torch.randn(rows, INPUTS)).items()] * 5:
        began = time.perf_counter()
        for call in calls:
            call()
        rate = rows * OUTPUTS * INPUTS * COPIES / (time.perf_counter() - began) / 1e9
        rates.setdefault(name, {}).setdefault(rows, []).append(rate)
print(f"{'rows':16}", *(f"{rows:6}" for rows in ROWS))
for name, own in rates.items():
    print(f"{name:16}", *(f"{median(each):6.0f}" for each in own.values()))
