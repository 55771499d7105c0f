from datasets import Dataset
from job import finish, job
from trl import SFTConfig, SFTTrainer
from trl_common import SETTINGS, Clock

pairs = list(zip(job.prompts, job.responses, strict=True))
lengths = [len(prompt + ids) for prompt, ids in pairs]
data = {
    "input_ids": [prompt + ids for prompt, ids in pairs],
    "completion_mask": [[0] * len(prompt) + [1] * len(ids) for prompt, ids in pairs],
}
# Rows as short as the longest trace keep packed attention cheapest. Both ways take as many updates.
rows = -(-sum(lengths) // max(lengths)) * 21 // 20 if job.packing else len(pairs)
config = SFTConfig(
    **SETTINGS,
    packing=job.packing,
    max_length=max(lengths),
    train_sampling_strategy="random" if job.packing else "group_by_length",
    completion_only_loss=True,
    per_device_train_batch_size=-(-rows // job.updates),
    num_train_epochs=job.repeats,
)
clock = Clock()
SFTTrainer(job.model, config, train_dataset=Dataset.from_dict(data), callbacks=[clock]).train()
finish(clock.timings())
