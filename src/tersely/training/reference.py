"""The frozen starting policy that a KL term holds the model to."""

import copy
import tempfile
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from tersely.models.local import LocalModel
from tersely.models.scoring import Continuation, token_logprobs
from tersely.training.gradients import map_passes


class Reference:
    """On a CPU its weights wait in a temporary file, so that they and the gradients share one space."""

    def __init__(self, model: LocalModel) -> None:
        self.model, self.network = model, copy.deepcopy(model.network).requires_grad_(False)
        self.shapes = {weight: weight.shape for weight in self.network.parameters() if weight.is_cpu}
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.file.writelines(weight.contiguous().numpy().data for weight in self.shapes)
        self._put_away()

    def _fetch(self) -> None:
        self.file.seek(0)
        for weight, shape in self.shapes.items():
            weight.data = weight.new_empty(shape)
            self.file.readinto(weight.numpy().data)

    def _put_away(self) -> None:
        for weight in self.shapes:
            weight.data = weight.new_empty(0)

    def logprobs(self, sequences: Sequence[Continuation], temperature: float) -> list[Tensor]:
        """For each sequence, those of its response tokens."""

        def run(indices: list[int]) -> dict[int, Tensor]:
            batch = [sequences[index] for index in indices]
            with torch.no_grad(), self.model.autocast():
                flat = token_logprobs(self.network, batch, temperature)
            return dict(zip(indices, flat.split([len(each.ids) for each in batch]), strict=True))

        self._fetch()
        found = {
            index: logp for each in map_passes(self.network, sequences, run) for index, logp in each.items()
        }
        self._put_away()
        return [found[index] for index in range(len(sequences))]
