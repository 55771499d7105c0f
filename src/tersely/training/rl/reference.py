"""The frozen starting policy that a KL term holds the model to."""

import tempfile
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from tersely.core.decoding import Sampling
from tersely.core.trajectory import Tokens
from tersely.training.context import StageContext
from tersely.training.gradients import forward


class Reference:
    """The starting values of the weights that are trained, or of this process's shards of them.

    They wait in a temporary file, and take the policy's place while there are no gradients to hold.
    """

    def __init__(self, context: StageContext) -> None:
        self.context, self.file = context, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.file.writelines(weight.cpu().contiguous().numpy().data for weight in self._weights())

    def logprobs(self, sequences: Sequence[Tokens], sampling: Sampling) -> list[Tensor]:
        """For each sequence, those of its completion's tokens."""
        policy = [weight.clone() for weight in self._weights()]
        self.file.seek(0)
        for weight in self._weights():
            self.file.readinto((start := torch.empty(weight.shape)).numpy().data)
            weight.copy_(start)
        logprobs = forward(self.context, sequences, sampling)
        torch._foreach_copy_(self._weights(), policy)
        return logprobs

    def _weights(self) -> list[Tensor]:
        trained = [each.detach() for each in self.context.model.network.parameters() if each.requires_grad]
        shards = [weight.to_local() if isinstance(weight, DTensor) else weight for weight in trained]
        return [shard for shard in shards if shard.numel()]
