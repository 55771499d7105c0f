"""SFT on traces of mixed length, against TRL's SFTTrainer with and without packing."""

import random

from harness import Limits, contend, load, parser, report

from tersely.inference.local import LocalSampler
from tersely.tasks import draw_problems
from tersely.tasks.puzzles.styles import Style
from tersely.training.context import StageContext

arguments = parser(__doc__, repeats=1)
arguments.add_argument("--batch", type=int, default=8, help="traces an update")
arguments.add_argument("--updates", type=int, default=2, help="in each timing")
options = arguments.parse_args()

model, task = load(options.model)
model.update_metadata(form="compact", max_tokens=1024)
problems = draw_problems(task, "train", options.batch * options.updates)
examples = StageContext("sft", LocalSampler(model), task, problems).demonstrate(
    Style(length=12), problems, random.Random(0)
)
prompts, responses = [e.prompt_ids for e in examples], [e.ids for e in examples]
limits = Limits.measure(model)
job = vars(options) | {"prompts": prompts, "responses": responses}
del model

rows = [
    contend("tersely", "tersely_sft", job),
    contend("TRL SFTTrainer, packed", "trl_sft", job | {"packing": True}),
    contend("TRL SFTTrainer, padded", "trl_sft", job | {"packing": False}),
]
bound = 3 * limits.forward(prompts, list(map(len, responses)))
report("SFT", rows, sum(map(len, prompts + responses)), bound, limits, options.json)
