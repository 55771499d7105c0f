"""The processes that train one model together, as `torchrun` or `accelerate launch` starts them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed

from tersely.core.progress import console

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE = timedelta(hours=6)  # one process may sample for a long time while the others wait


@dataclass(frozen=True)
class World:
    """Every process runs the same program on the same data. They part only to share out heavy work."""

    rank: int = 0
    size: int = 1

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator[Self]:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield cls()
            return
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group(timeout=PATIENCE)
        world = cls(distributed.get_rank(), distributed.get_world_size())
        console.quiet = not world.leads
        yield world
        distributed.destroy_process_group()

    @property
    def leads(self) -> bool:
        """The first process alone writes files and messages."""
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def gather(self, own: Item) -> list[Item]:
        """Every process's value, in order. It also makes them wait for each other."""
        gathered: list[Any] = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(gathered, own)
        return gathered

    def map(self, work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
        return [result for part in self.gather(work(self.share(items))) for result in part]

    def lead(self, work: Callable[[], Result]) -> Result:
        """The first process does it, and the others wait for its result."""
        return self.gather(work() if self.leads else None)[0]  # type: ignore[return-value]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        if self.size > 1:
            for pending in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                pending.wait()
