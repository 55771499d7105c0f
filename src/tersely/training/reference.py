"""The frozen starting policy that a KL term holds the model to."""

import copy
import tempfile
import weakref
from collections.abc import Sequence

from torch import Tensor

from tersely.core.decoding import Sampling
from tersely.models.adapters import adapted, without_adapters
from tersely.models.local import LocalModel
from tersely.models.scoring import Continuation
from tersely.training.gradients import read_all


class Reference:
    """Under LoRA it is the model without its adapters, and otherwise a copy.

    On a CPU the copy waits in a temporary file, so that it and the gradients take turns in one space.
    """

    def __init__(self, model: LocalModel) -> None:
        self.model, self.network, self.shapes = model, model.network, {}
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        if not adapted(model.network):
            self.network = copy.deepcopy(model.network).requires_grad_(False)
            self.shapes = {weight: weight.shape for weight in self.network.parameters() if weight.is_cpu}
            self.file.writelines(weight.contiguous().numpy().data for weight in self.shapes)
            self._put_away()

    def logprobs(self, sequences: Sequence[Continuation], sampling: Sampling) -> list[Tensor]:
        """For each sequence, those of its response tokens."""
        self.file.seek(0)
        for weight, shape in self.shapes.items():
            weight.data = weight.new_empty(shape)
            self.file.readinto(weight.numpy().data)
        with without_adapters(self.network):
            logps = read_all(self.model, self.network, sequences, sampling, lambda reading: reading.logp)
        self._put_away()
        return logps

    def _put_away(self) -> None:
        for weight in self.shapes:
            weight.data = weight.new_empty(0)
