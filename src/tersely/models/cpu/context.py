"""What the layers share in one pass over some tokens."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tersely.models.cpu.graph import Graph
from tersely.models.cpu.kernel import Array, Kernel, empty


@dataclass(slots=True)
class PassContext:
    spans: Array = field(default_factory=lambda: empty(0, 0))  # see `attention`
    pairs: int = 0  # of a query and a key, roughly
    rope: dict[str | None, Array] = field(default_factory=dict)  # rotations by kind of layer
    kept: dict[Any, Array] | None = None  # layers' inputs, where a backward pass is to follow
    recompute: bool = False  # keep the blocks' inputs only, and run each block again on the way back
    grad_of: Callable[[Tensor], Tensor] = torch.zeros_like  # where a parameter's is added up
    graph: Graph | None = None  # with one, kernel calls are recorded and not made

    def empty(self, rows: int, width: int, dtype: Any = np.float32) -> Array:
        return self.graph.empty(width, dtype=dtype) if self.graph else empty(rows, width, dtype=dtype)

    def run(self, kernel: Kernel, work: int, *args: Any) -> None:
        if self.graph:
            self.graph.record(kernel, work, args)
        else:
            kernel(work, *args)
