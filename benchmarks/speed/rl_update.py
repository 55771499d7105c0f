"""One RLOO update with KL, against TRL's RLOOTrainer: 4 prompts x 4 samples of 256 tokens."""

from harness import Limits, contend, load, parser, report

from tersely.tasks import draw_problems

arguments = parser(__doc__, repeats=1)
arguments.add_argument("--prompts", type=int, default=4)
arguments.add_argument("--tokens", type=int, default=256)
arguments.add_argument("--trl-batch", type=int, default=4, help="sequences in each of TRL's passes")
options = arguments.parse_args()

model, task = load(options.model)
problems = draw_problems(task, "train", options.prompts)
texts = [model.metadata.write_prompt(task, problem) for problem in problems]
prompts = [model.encode_prompt(model.metadata.chat(task, problem)) for problem in problems] * 4
lengths = [options.tokens] * len(prompts)
limits = Limits.measure(model)
# After sampling come the reference's pass and the policy's, and a backward pass that costs two.
bound = limits.sampling(prompts, lengths) + 4 * limits.forward(prompts, lengths)
job = vars(options) | {"task": task.spec, "problems": list(map(task.write_problem, problems)), "texts": texts}
del model

rows = [contend("tersely", "tersely_rl", job), contend("TRL RLOOTrainer", "trl_rl", job)]
report("One RLOO update", rows, sum(lengths), bound, limits, options.json)
