"""One number from each of a model's last hidden states: PPO's value, or a scorer's log-odds."""

import torch
from torch import Tensor, nn

from tersely.models.local import LocalModel


class ValueHead(nn.Linear):
    def __init__(self, model: LocalModel) -> None:
        width = model.network.get_output_embeddings().in_features
        super().__init__(width, 1, device=model.placement.device)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """States are scaled to a length of one, so that one learning rate suits any model."""
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(nn.functional.normalize(input.float(), dim=-1))[:, 0]
