"""PPO's value head."""

import torch
from torch import Tensor, nn

from tersely.models.local import LocalModel


class Critic(nn.Linear):
    """It reads the policy's last hidden states, and sends no gradient back to disturb them."""

    def __init__(self, model: LocalModel) -> None:
        width = model.network.get_output_embeddings().in_features
        super().__init__(width, 1, device=model.network.device)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """States are scaled to a length of one, so that one learning rate suits any model."""
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(nn.functional.normalize(input.detach().float(), dim=-1))[:, 0]
