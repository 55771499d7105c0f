"""Sampling against Transformers' generate, llama.cpp's server and vLLM, each held to the same lengths."""

import random
import shutil

from harness import Limits, contend, load, parser, report

from tersely.core.concurrency import together, wait_for
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Request
from tersely.tasks import draw_problems

SAMPLES = 4  # a prompt

arguments = parser(__doc__, repeats=3)
arguments.add_argument("--sequences", type=int, nargs="+", default=[1, 16, 64])
arguments.add_argument("--llama-server", default=shutil.which("llama-server"), help="its path")
arguments.add_argument("--llama-flags", default="--cache-ram 0 -fa off")
arguments.add_argument("--vllm-python", help="the Python of an environment that has vLLM")
arguments.add_argument("--vllm-eager", action="store_true", help="skip its minutes of compiling")
arguments.add_argument(
    "--backends", nargs="*", default=[], help="others of tersely's to time: transformers, vllm"
)
options = arguments.parse_args()

model, task = load(options.model)
limits, metadata = Limits.measure(model), model.metadata
temperature = metadata.temperature or 1.0
for count in options.sequences:
    problems = [p for p in draw_problems(task, "validation", count) for _ in range(SAMPLES)][:count]
    requests = [Request.of(metadata, task, problem, seed) for seed, problem in enumerate(problems)]
    prompts = [model.encode_prompt(request.chat) for request in requests]
    if metadata.task:  # drafts are only judged fairly on real traces, which end where the model ends them
        limited = [
            each._replace(temperature=temperature, max_tokens=metadata.max_tokens) for each in requests
        ]
        lengths = [reply.written for reply in wait_for(together(map(LocalSampler(model).generate, limited)))]
    else:
        lengths = random.Random(0).choices(range(16, 129), k=count)
    job = vars(options) | {"task": task.spec, "problems": list(map(task.write_problem, problems))}
    job |= {"prompts": prompts, "lengths": lengths, "temperature": temperature}

    rows = [contend("tersely", "tersely_sample", job | {"drafts": True})]
    if metadata.task:
        rows.append(contend("tersely, no drafts", "tersely_sample", job | {"drafts": False}))
    for backend in options.backends:
        rows.append(
            contend(f"tersely, {backend}", "tersely_sample", job | {"drafts": True, "backend": backend})
        )
    rows.append(contend("Transformers generate", "transformers_sample", job))
    if options.llama_server:
        rows.append(contend("llama.cpp", "llama_sample", job))
    if options.vllm_python:
        rows.append(contend("vLLM", "vllm_sample", job, options.vllm_python))
    bound = limits.sampling(prompts, lengths)
    report(f"Sampling {count}", rows, sum(lengths), bound, limits, options.json)
