import os
from pathlib import Path

from job import WARM_UP, finish, job, timed

os.environ |= {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "OMP_NUM_THREADS": str(job.threads),
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_KVCACHE_SPACE": "4",
    "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
}

from vllm import LLM, SamplingParams

# Beside 8-bit weights, the rest is in bf16 where the processor has instructions for that.
half = job.bf16 or (job.dtype == "int8" and "avx512_bf16" in Path("/proc/cpuinfo").read_text())
engine = LLM(
    job.w8a8 if job.dtype == "int8" else job.model,
    dtype="bfloat16" if half else "float32",
    max_model_len=max(1024, max(map(len, job.prompts)) + max(job.lengths)),
    enforce_eager=job.vllm_eager,
    skip_tokenizer_init=True,
    distributed_executor_backend="uni",
)


def sample(lengths: list[int]) -> None:
    settings = {"temperature": job.temperature, "top_p": job.top_p, "ignore_eos": True}
    prompts = [{"prompt_token_ids": ids} for ids in job.prompts[: len(lengths)]]
    outputs = engine.generate(
        prompts, [SamplingParams(max_tokens=n, **settings) for n in lengths], use_tqdm=False
    )
    assert [len(output.outputs[0].token_ids) for output in outputs] == lengths


sample([2] * len(job.lengths[:WARM_UP]))
finish(timed(lambda: sample(job.lengths), engine.reset_prefix_cache))
