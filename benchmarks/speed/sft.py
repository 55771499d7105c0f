"""SFT on traces of mixed length, against TRL's SFTTrainer with and without packing."""

import random
from dataclasses import replace

import traces
from harness import contend, load, parser, report
from limits import Limits

from tersely.inference.local import LocalSampler
from tersely.tasks import draw_problems
from tersely.tasks.puzzles.styles import Style
from tersely.training.context import StageContext

arguments = parser(__doc__)
arguments.add_argument("--batch", type=int, default=8, help="traces an update")
arguments.add_argument("--updates", type=int, default=2, help="in each timing")
arguments.add_argument("--traces", help=f"{traces.HELP}, in place of a solver's")
arguments.add_argument("--lora", type=int, default=0, help="the adapters' rank")
arguments.add_argument("--trl", nargs="*", default=["packed", "padded"], help="which of its ways to time")
options = arguments.parse_args()

model, task = load(options)
count = options.batch * options.updates
if options.traces:
    _, prompts, responses = map(list, zip(*traces.read_traces(model, options.traces)[:count], strict=True))
else:
    model.update_metadata(form="compact", max_tokens=1024)
    context = StageContext("sft", LocalSampler(model), task, problems := draw_problems(task, "train", count))
    examples = context.demonstrate(Style(length=12), problems, random.Random(0))
    prompts, responses = [e.prompt_ids for e in examples], [e.ids for e in examples]
limits = replace(Limits.measure(model), itemsize=4)  # the limit is fp32's, also for an 8-bit base
job = vars(options) | {"prompts": prompts, "responses": responses}
del model

rows = [contend("tersely", "tersely_sft", job)]
rows += [
    contend(f"TRL SFTTrainer, {way}", "trl_sft", job | {"packing": way == "packed"}) for way in options.trl
]
# A backward pass costs two forward ones, or one where the weights are frozen.
alone = [limits.forward([prompt], [len(ids)]) for prompt, ids in zip(prompts, responses, strict=True)]
bound = (2 if options.lora else 3) * sum(alone)
report("SFT", rows, sum(map(len, prompts + responses)), bound, limits, options.json)
