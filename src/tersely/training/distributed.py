"""The processes that train one model together, as `torchrun` or `accelerate launch` starts them."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method
from transformers import GradientCheckpointingLayer

from tersely.core.errors import InputError
from tersely.core.progress import console
from tersely.models.local import LocalModel
from tersely.models.logprobs import padded_forward

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE = timedelta(hours=6)  # one process may sample for a long time while the others wait


@dataclass(frozen=True)
class Distributed:
    """Every process runs the same program on the same data. They part only to share out heavy work."""

    rank: int = 0
    size: int = 1

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator[Self]:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield cls()
            return
        if gpus := torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=PATIENCE)
        own = cls(distributed.get_rank(), distributed.get_world_size())
        console.quiet = not own.is_main
        yield own
        # Gloo's threads need the interpreter to let go of their last tensors, and abort if it is exiting.
        gc.collect()
        distributed.barrier()
        distributed.destroy_process_group()

    @property
    def is_main(self) -> bool:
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

    def on_main(self, work: Callable[[], Result]) -> Result:
        """The first process does it, and the others wait for its result."""
        return self.gather(work() if self.is_main else None)[0]  # type: ignore[return-value]

    def all_reduce(self, grads: Sequence[Tensor]) -> None:
        """For weights that are not sharded. The CPU kernels bypass autograd, and so DDP's hooks."""
        for pending in [distributed.all_reduce(grad, async_op=True) for grad in grads if self.size > 1]:
            pending.wait()

    def shard(self, model: LocalModel) -> None:
        """FSDP2, which moves the network to its device a layer at a time, and sums gradients in fp32."""
        network, (device, dtype, _) = model.network, model.placement
        layers = [module for module in network.modules() if isinstance(module, GradientCheckpointingLayer)]
        if not layers or model.metadata.scratch:
            raise InputError('this model cannot be sharded; set parallel = "ddp"')
        mesh = distributed.device_mesh.init_device_mesh(device.type, (self.size,))
        precision = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
        for module in [*layers, network]:
            unit = fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
            unit.set_gradient_divide_factor(1)  # each process's loss is already its part of the whole batch's
            unit.set_force_sum_reduction_for_comms(True)
        network.sharded_forward = partial(padded_forward, network)
        register_fsdp_forward_method(network, "sharded_forward")
