import os

from job import finish, job, timed

os.environ |= {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "OMP_NUM_THREADS": str(job.threads),
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
}

from vllm import LLM, SamplingParams

engine = LLM(
    job.model,
    dtype="bfloat16" if job.bf16 else "float32",
    max_model_len=1024,
    enforce_eager=job.vllm_eager,
    skip_tokenizer_init=True,
    distributed_executor_backend="uni",
)


def sample(lengths: list[int]) -> None:
    engine.reset_prefix_cache()
    settings = [SamplingParams(temperature=job.temperature, max_tokens=n, ignore_eos=True) for n in lengths]
    outputs = engine.generate([{"prompt_token_ids": ids} for ids in job.prompts], settings, use_tqdm=False)
    assert [len(output.outputs[0].token_ids) for output in outputs] == lengths


sample([2] * len(job.lengths))
finish(timed(lambda: sample(job.lengths)))
