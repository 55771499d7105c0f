"""Ask the model to be brief."""

from collections.abc import Callable, Sequence

from tersely.models.base import Model
from tersely.records import Decoding, Rollout
from tersely.strategies.base import Job, Strategy


class Concise(Strategy):
    request: str = "Be concise."

    def attempts_at(
        self, model: Model, jobs: Sequence[Job], decoding: Decoding, advance: Callable[[int], None]
    ) -> list[list[Rollout]]:
        plain = [job.request(model) for job in jobs]
        asked = [each._replace(prompt=f"{each.prompt}{self.request}\n") for each in plain]
        return [[rollout] for rollout in model.generate(asked, decoding, advance)]
