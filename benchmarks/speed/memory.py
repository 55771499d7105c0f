"""Peak memory as the work grows: ten times the problems, and a very long response."""

from harness import contend, load, parser

from tersely.tasks import draw_problems

arguments = parser(__doc__)
arguments.add_argument("--problems", type=int, nargs="*", default=[64, 640])
arguments.add_argument("--sampled", type=int, nargs="*", default=[16_000], help="responses' lengths")
arguments.add_argument("--trained", type=int, nargs="*", default=[1_600, 16_000], help="responses' lengths")
arguments.add_argument("--lora", type=int, default=0, help="the adapters' rank")
arguments.set_defaults(repeats=1)
options = arguments.parse_args()
model, task = load(options)
problems = draw_problems(task, "train", max(options.problems, default=1))
prompt = model.encode_prompt(model.metadata.chat(task, problems[0]))
del model


def show(work: str, script: str, **job: object) -> None:
    row = contend("tersely", script, vars(options) | {"task": task.spec, "temperature": 1} | job)
    print(f"{work}: {row['peak_gb']:.2f} GB, {row['seconds']:.1f} s")


texts = list(map(task.write_problem, problems))
for count in options.problems:
    show(f"sampling {count} problems", "tersely_sample", problems=texts[:count], lengths=[64] * count)
for length in options.sampled:  # all but the end is given, which fills the cache as writing it would
    work = f"sampling the last 32 of {length:,} tokens"
    show(work, "tersely_sample", problems=texts[:1], lengths=[32], prefill=" so" * (length - 32))
for length in options.trained:
    responses = [(prompt * length)[:length]]
    show(f"training on {length:,} tokens", "tersely_sft", prompts=[prompt], responses=responses, batch=1)
