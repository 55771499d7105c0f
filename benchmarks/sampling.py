"""Sampling against Transformers' generate, llama.cpp's server and vLLM, each held to the same lengths."""

import random
import shutil

from harness import Limits, contend, load, parser, report

from tersely.tasks import draw_problems

SAMPLES = 4  # a prompt

arguments = parser(__doc__, repeats=3)
arguments.add_argument("--sequences", type=int, nargs="+", default=[1, 16, 64])
arguments.add_argument("--llama-server", default=shutil.which("llama-server"), help="its path")
arguments.add_argument("--llama-flags", default="--cache-ram 0 -fa off")
arguments.add_argument("--vllm-python", help="the Python of an environment that has vLLM")
arguments.add_argument("--vllm-eager", action="store_true", help="skip its minutes of compiling")
arguments.add_argument("--compile", action="store_true", help="also time tersely once it has compiled")
options = arguments.parse_args()

model, task = load(options.model)
limits, card = Limits.measure(model), model.card
temperature = card.temperature or 1.0
for count in options.sequences:
    problems = [p for p in draw_problems(task, "validation", count) for _ in range(SAMPLES)][:count]
    requests = [card.request(task, problem, seed) for seed, problem in enumerate(problems)]
    prompts = model.encode_prompts([request.prompt for request in requests])
    if card.task:  # drafts are only judged fairly on real traces, which end where the model ends them
        lengths = [len(rollout.ids) for rollout in model.generate(requests, card.decoding(temperature))]
    else:
        lengths = random.Random(0).choices(range(16, 129), k=count)
    job = vars(options) | {"task": task.spec, "problems": list(map(task.write_problem, problems))}
    job |= {"prompts": prompts, "lengths": lengths, "temperature": temperature}

    rows = [contend("tersely", "tersely_sample", job | {"drafts": True})]
    if card.task:
        rows.append(contend("tersely, no drafts", "tersely_sample", job | {"drafts": False}))
    if options.compile:
        rows.append(contend("tersely, compiled", "tersely_sample", job | {"drafts": True, "compiled": True}))
    rows.append(contend("Transformers generate", "transformers_sample", job))
    if options.llama_server:
        rows.append(contend("llama.cpp", "llama_sample", job))
    if options.vllm_python:
        rows.append(contend("vLLM", "vllm_sample", job, options.vllm_python))
    bound = limits.sampling(prompts, lengths)
    report(f"Sampling {count}", rows, sum(lengths), bound, limits, options.json)
