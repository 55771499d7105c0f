"""Sample with vLLM. It runs in a process of its own, so it may be installed in another environment."""

import os
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from transformers import PreTrainedModel

from tersely.core.decoding import Sampling
from tersely.core.errors import InputError
from tersely.core.worker import Worker
from tersely.models.adapters import plain_weights
from tersely.models.sampler import Response

PYTHON = "TERSELY_VLLM_PYTHON"


def vllm_python() -> str:
    if not (PYTHON in os.environ or find_spec("vllm")):
        raise InputError(f"vLLM is not installed; install it, or set {PYTHON} to a Python that has it")
    return os.environ.get(PYTHON, sys.executable)


class VllmSampler:
    """Weights reach it through a file, which is written again only once they have changed."""

    def __init__(self, network: PreTrainedModel, context: int) -> None:
        self.network, self.stale, self.folder = network, True, tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        network.config.save_pretrained(self.folder.name)
        script = str(Path(__file__).with_name("vllm_worker.py"))
        command = [vllm_python(), "-P", script, self.folder.name, str(context), network.device.type]
        self.worker = Worker(command, self.log.open("wb"))

    def sample(
        self,
        responses: Sequence[Response],
        sampling: Sampling,
        stop_ids: Collection[int],
        advance: Callable[[int], None] | None,
    ) -> None:
        if self.stale:
            weights = {name: weight.contiguous() for name, weight in plain_weights(self.network).items()}
            (path := Path(self.folder.name, "model.safetensors")).unlink(missing_ok=True)  # it may be mapped
            save_file(weights, path)
        # With the seed alone, different prompts would share their random draws.
        jobs = [
            (r.prompt, hash((r.seed, r.prompt)) % 2**63, r.limit, [*stop_ids, *r.stops]) for r in responses
        ]
        replies = self._ask({"reload": self.stale, "sampling": sampling._asdict(), "jobs": jobs})
        self.stale = False
        for response, (ids, logprobs) in zip(responses, replies, strict=True):
            response.ids, response.logprobs = ids, logprobs
        if advance:
            advance(len(responses))

    def _ask(self, request: dict[str, Any]) -> Any:
        try:
            return self.worker.ask(request)
        except ChildProcessError:
            tail = self.log.read_text(errors="replace")[-1500:]
            raise ChildProcessError(f"vLLM stopped. Its last words were:\n{tail}") from None
