"""Peak memory as the work grows: ten times the prompts, and a 4,096-token response."""

from harness import contend, load, parser

from tersely.tasks import draw_problems

options = parser(__doc__, repeats=1).parse_args()
model, task = load(options.model)
problems = draw_problems(task, "train", 160)
prompt = model.encode_prompt(model.metadata.chat(task, problems[0]))
del model

for count in (16, 160):
    job = {"task": task.spec, "problems": list(map(task.write_problem, problems[:count])), "drafts": True}
    row = contend(
        "tersely", "tersely_sample", vars(options) | job | {"lengths": [8] * count, "temperature": 1}
    )
    print(f"sampling {count} prompts: {row['peak_gb']:.2f} GB, {row['seconds']:.1f} s")
for length in (400, 4096):
    job = {"prompts": [prompt], "responses": [(prompt * length)[:length]], "batch": 1}
    row = contend("tersely", "tersely_sft", vars(options) | job)
    print(f"training on a {length:,}-token response: {row['peak_gb']:.2f} GB, {row['seconds']:.1f} s")
