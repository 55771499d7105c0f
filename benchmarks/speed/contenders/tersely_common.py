from job import job

from tersely.models.loading import Placement
from tersely.models.local import LocalModel
from tersely.models.lora import add_adapter


def load(lora: int | None = None) -> LocalModel:
    model = LocalModel.load(job.model, Placement.choose(dtype=job.dtype), lora=lora)
    if lora:
        add_adapter(model.network, lora, seed=0)
    return model
