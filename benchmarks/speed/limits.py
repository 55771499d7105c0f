"""What this machine and a model allow at best, from the quickest products and reads that can be measured."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from tersely.models.architectures import cache_shape
from tersely.models.cpu.context import PassContext
from tersely.models.cpu.matrices import Fp32Matrix, Inputs, Int8Matrix, pack_int8
from tersely.models.local import LocalModel

SIDE, ROWS = 2048, 576  # of the matrices whose product is timed


@dataclass(frozen=True)
class Limits:
    flops: float  # a second, in the quicker of PyTorch's product and tersely's
    int8_ops: float  # the same in 8 bits; 0 on a GPU
    bandwidth: float  # bytes read a second
    body: int  # multiplications a token in the layers' matrices
    head: int
    attention: int  # multiplications for each pair of tokens
    cached: int  # numbers a token
    itemsize: int  # bytes a weight

    @classmethod
    def measure(cls, model: LocalModel) -> "Limits":
        network, (device, dtype, int8) = model.network, model.placement
        weight, x = (torch.randn(rows, SIDE, dtype=dtype, device=device) for rows in (SIDE, ROWS))
        large = torch.ones(2**28, dtype=dtype, device=device)
        products, integer = [lambda: (x @ weight.T)[0, 0].item()], []
        if device.type == "cpu":
            y, inputs = x.float().numpy().copy(), Inputs(x.float().numpy(), PassContext())
            whole, packed = Fp32Matrix(weight.float()), Int8Matrix(SIDE, pack_int8(weight), None, None)
            products.append(lambda: whole.write(inputs, y, 0))
            integer = [lambda: packed.write(inputs, y, 0), onednn_product(SIDE, SIDE, ROWS)]
        layers, heads, channels = cache_shape(network)
        head = network.get_output_embeddings().weight.numel()
        return cls(
            flops=2 * ROWS * SIDE**2 / min(map(quickest, products)),
            int8_ops=2 * ROWS * SIDE**2 / min(map(quickest, integer), default=math.inf),
            bandwidth=large.nbytes / quickest(lambda: large.sum().item()),
            body=sum(p.numel() for p in network.base_model.parameters() if p.ndim == 2) - head,
            head=head,
            attention=2 * layers * network.config.num_attention_heads * channels,
            cached=2 * layers * heads * channels,
            itemsize=1 if int8 else dtype.itemsize,
        )

    def arithmetic(self, products: float, pairs: float) -> float:
        """Seconds. Attention is in floating point, whatever the weights are."""
        rate = self.int8_ops if self.itemsize == 1 else self.flops
        return 2 * (products / rate + self.attention * pairs / self.flops)

    def forward(self, prompts: list[list[int]], lengths: list[int]) -> float:
        """Seconds for one pass over the responses, reading once whatever their prompts begin alike with."""
        ends = [len(start) for start in {tuple(p[:end]) for p in prompts for end in range(1, len(p) + 1)}]
        pairs = sum(ends) + sum(n * (len(p) + n / 2) for p, n in zip(prompts, lengths, strict=True))
        return self.arithmetic(self.body * len(ends) + (self.body + self.head) * sum(lengths), pairs)

    def sampling(self, prompts: list[list[int]], lengths: list[int]) -> float:
        """Seconds if each step, without drafts, took only the longer of its arithmetic and its reads."""
        seconds, weights = self.forward(prompts, [0] * len(prompts)), self.body + self.head
        for step in range(max(lengths)):
            seen = [len(prompt) + step for prompt, n in zip(prompts, lengths, strict=True) if n > step]
            reads = weights * self.itemsize + self.cached * max(2, self.itemsize) * sum(seen)
            seconds += max(self.arithmetic(weights * len(seen), sum(seen)), reads / self.bandwidth)
        return seconds


def onednn_product(outputs: int, inputs: int, rows: int) -> Callable[[], object]:
    weight = torch.randint(-127, 127, (outputs, inputs), dtype=torch.int8)
    packed, x = torch.ops.onednn.qlinear_prepack(weight, [rows, inputs]), torch.ones(rows, inputs).byte()
    rest = torch.ones(outputs), torch.zeros(outputs).long(), None, 1.0, 0, torch.float32, "none", [], ""
    return lambda: torch.ops.onednn.qlinear_pointwise(x, 1.0, 0, packed, *rest)


def quickest(work: Callable[[], object], tries: int = 12) -> float:
    best = math.inf
    for _ in range(tries):
        began = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - began)
    return best
