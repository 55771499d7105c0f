from typing import Any

import torch
from job import finish, job, timed
from transformers import AutoModelForCausalLM, StoppingCriteria

dtype = torch.bfloat16 if job.bf16 else torch.float32
network = AutoModelForCausalLM.from_pretrained(job.model, dtype=dtype).to(job.device)
width = max(map(len, job.prompts))
ids = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in job.prompts], device=job.device)


class AtLength(StoppingCriteria):
    def __init__(self, lengths: list[int]) -> None:
        self.ends = width + torch.tensor(lengths, device=job.device)

    def __call__(self, written: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return written.shape[1] >= self.ends


@torch.inference_mode()
def sample(lengths: list[int]) -> None:
    written = network.generate(
        ids.clamp(min=0),
        attention_mask=ids >= 0,
        do_sample=True,
        temperature=job.temperature,
        top_k=0,
        min_new_tokens=max(lengths),
        max_new_tokens=max(lengths),
        stopping_criteria=[AtLength(lengths)],
        pad_token_id=0,
    )
    assert written.cpu().shape[1] == width + max(lengths)


sample([2] * len(job.lengths))
finish(timed(lambda: sample(job.lengths)))
