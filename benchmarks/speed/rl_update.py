"""One RLOO update with KL, against TRL's RLOOTrainer: 4 prompts x 4 samples of 256 tokens."""

from harness import contend, load, parser, report
from limits import Limits

from tersely.tasks import draw_problems

arguments = parser(__doc__)
arguments.add_argument("--prompts", type=int, default=4)
arguments.add_argument("--tokens", type=int, default=256)
arguments.add_argument("--trl-batch", type=int, default=4, help="sequences in each of TRL's passes")
arguments.add_argument("--int8", action="store_true", help="also time tersely with 8-bit rollouts")
options = arguments.parse_args()

model, task = load(options)
problems = draw_problems(task, "train", options.prompts)
texts = [model.metadata.write_prompt(task, problem) for problem in problems]
prompts = [model.encode_prompt(model.metadata.chat(task, problem)) for problem in problems] * 4
lengths = [options.tokens] * len(prompts)
limits = Limits.measure(model)
# After sampling come the reference's pass and the policy's, and a backward pass that costs two.
bound = limits.sampling(prompts, lengths) + 4 * limits.forward(prompts, lengths)
job = vars(options) | {"task": task.spec, "problems": list(map(task.write_problem, problems)), "texts": texts}
del model

rows = [contend("tersely", "tersely_rl", job)]
rows += [contend("tersely, 8-bit rollouts", "tersely_rl", job | {"dtype": "int8"})] if options.int8 else []
rows.append(contend("TRL RLOOTrainer", "trl_rl", job))
report("One RLOO update", rows, sum(lengths), bound, limits, options.json)
