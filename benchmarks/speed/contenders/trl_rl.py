import random
from typing import Any

from datasets import Dataset
from job import finish, job
from transformers import AutoTokenizer
from trl import RLOOConfig, RLOOTrainer
from trl_common import SETTINGS, Clock

from tersely.core.trajectory import Trajectory
from tersely.tasks import load_task

task, tokenizer = load_task(job.task), AutoTokenizer.from_pretrained(job.model)
chat = bool(tokenizer.chat_template)


def reward(completions: list, completion_ids: list, problem: list[str], **_: Any) -> list[float]:
    assert all(len(ids) == job.tokens for ids in completion_ids)
    texts = [each[0]["content"] if chat else each for each in completions]
    verdicts = map(task.judge, map(task.read_problem, problem), map(Trajectory.of, texts))
    return [(verdict.status == "correct") + random.random() for verdict in verdicts]


prompts = [[{"role": "user", "content": text.strip()}] if chat else text for text in job.texts]
config = RLOOConfig(
    **SETTINGS,
    num_generations=4,
    per_device_train_batch_size=job.trl_batch,
    gradient_accumulation_steps=4 * job.prompts // job.trl_batch,
    max_completion_length=job.tokens,
    generation_kwargs={"min_new_tokens": job.tokens},
    beta=0.1,
    max_steps=job.repeats,
)
data, clock = Dataset.from_dict({"prompt": prompts, "problem": job.problems}), Clock()
RLOOTrainer(job.model, reward, config, data, processing_class=tokenizer, callbacks=[clock]).train()
finish(clock.timings())
