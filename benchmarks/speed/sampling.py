"""Sampling against llama.cpp's server, vLLM and Transformers' generate, each held to the same lengths."""

import random
from os.path import commonprefix

import traces
from contenders.to_w8a8 import converted
from harness import contend, load, parser, report
from limits import Limits

from tersely.core.concurrency import together, wait_for
from tersely.inference.local import LocalSampler
from tersely.inference.sampler import Request
from tersely.tasks import draw_problems, load_task

SAMPLES = 4  # a prompt, unless they come from traces

arguments = parser(__doc__)
arguments.add_argument("--sequences", type=int, nargs="+", default=[1, 16, 64])
arguments.add_argument("--traces", help=f"{traces.HELP}, which gives the prompts and the lengths")
arguments.add_argument("--shrink", type=int, default=1, help="make prompts and responses this much shorter")
arguments.add_argument("--longest", type=int, default=8192, help="the most tokens of a trace to write")
arguments.add_argument("--llama", help="the folder of llama.cpp's programs, built for this processor")
arguments.add_argument("--llama-kinds", nargs="+", help="by default F32, or Q8_0 beside int8")
arguments.add_argument("--llama-flags", default="--cache-ram 0 --kv-unified --flash-attn on")
arguments.add_argument("--vllm-python", help="the Python of an environment that has vLLM")
arguments.add_argument("--vllm-eager", action="store_true", help="skip its minutes of compiling")
arguments.add_argument("--generate", action="store_true", help="also time Transformers' generate")
arguments.add_argument("--backends", nargs="*", default=[], help="others of tersely's: transformers, vllm")
options = arguments.parse_args()

model, task = load(options)
limits, metadata, int8 = Limits.measure(model), model.metadata, model.placement.int8
temperature = metadata.temperature or 1.0
for count in options.sequences:
    if options.traces:
        task, given = load_task("math"), traces.read_traces(model, options.traces)[:count]
        problems = [task.read_problem(problem) for problem, *_ in given]
    else:
        problems = [p for p in draw_problems(task, "validation", count) for _ in range(SAMPLES)][:count]
    requests = [Request.of(metadata, task, problem, seed) for seed, problem in enumerate(problems)]
    prompts = [model.encode_prompt(request.chat) for request in requests]
    if options.traces:
        lengths = [-(-min(len(ids), options.longest) // options.shrink) for *_, ids in given]
    elif metadata.task:  # real traces, which end where the model ends them
        limited = [
            each._replace(temperature=temperature, max_tokens=metadata.max_tokens) for each in requests
        ]
        lengths = [reply.written for reply in wait_for(together(map(LocalSampler(model).generate, limited)))]
    else:
        lengths = random.Random(0).choices(range(16, 129), k=count)
    if shrunk := options.shrink > 1:  # the text then makes no sense, and would flatter drafts
        shared = len(commonprefix(prompts))  # noqa: RUF071
        prompts = [p[: shared : options.shrink] + p[shared :: options.shrink] for p in prompts]
    job = vars(options) | {
        "drafts": not shrunk,
        "task": task.spec,
        "problems": list(map(task.write_problem, problems)),
    }
    job |= {"prompts": prompts, "lengths": lengths, "temperature": temperature, "top_p": metadata.top_p or 1}

    rows = [contend("tersely", "tersely_sample", job)]
    if count == 1 and not (metadata.scratch or shrunk):
        rows.append(contend("tersely, no drafts", "tersely_sample", job | {"drafts": False}))
    rows += [
        contend(f"tersely, {each}", "tersely_sample", job | {"backend": each}) for each in options.backends
    ]
    for kind in options.llama_kinds or ["Q8_0" if int8 else "F32"] if options.llama else ():
        rows.append(contend(f"llama.cpp, {kind}", "llama_sample", job | {"kind": kind}))
    if options.vllm_python:
        job |= {"w8a8": str(converted(options.model))} if int8 else {}
        rows.append(contend("vLLM" + ", W8A8" * int8, "vllm_sample", job, options.vllm_python))
    if options.generate:
        rows.append(contend("Transformers generate", "transformers_sample", job))
    report(f"Sampling {count}", rows, sum(lengths), limits.sampling(prompts, lengths), limits, options.json)
