"""FSDP2. Each process trains a shard of the layers, and keeps a whole copy of the weights to sample from."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import GradientCheckpointingLayer

from tersely.core.errors import InputError
from tersely.models.local import LocalModel


def shard(model: LocalModel) -> None:
    """Embeddings and the head stay whole, since the head is applied apart from the layers and in chunks."""
    model.policy = policy = copy.deepcopy(model.network)
    layers = [module for module in policy.modules() if isinstance(module, GradientCheckpointingLayer)]
    if not layers or model.card.scratch:
        raise InputError('this model cannot be sharded; set parallel = "ddp"')
    policy.sharded, mesh = True, init_device_mesh(policy.device.type, (model.world.size,))
    whole = set(policy.parameters()) - {weight for layer in layers for weight in layer.parameters()}
    for layer in layers:
        unit = fully_shard(layer, mesh=mesh)
        unit.set_gradient_divide_factor(1)  # each process's loss is already its part of the whole batch's
        unit.set_force_sum_reduction_for_comms(True)
    fully_shard(policy.base_model, mesh=mesh, ignored_params=whole)


def is_shard(tensor: Any) -> bool:
    return isinstance(tensor, DTensor)


def gathered(value: Any) -> Any:
    return value.full_tensor() if is_shard(value) else value


def like(parameter: Tensor, whole: Tensor) -> Tensor:
    """This process's share of `whole`, if the parameter is sharded."""
    if not (isinstance(parameter, DTensor) and whole.ndim):
        return whole
    return distribute_tensor(whole, parameter.device_mesh, parameter.placements, src_data_rank=None)


@torch.no_grad()
def synchronise(model: LocalModel, *, from_policy: bool) -> None:
    """Make every copy of the weights agree with the policy, or with the model's own network."""
    if model.server:
        model.server.stale = True
    if model.policy is not model.network:
        for own, trained in zip(model.network.parameters(), model.policy.parameters(), strict=True):
            if trained.requires_grad:
                own.copy_(gathered(trained)) if from_policy else trained.copy_(like(trained, own))
