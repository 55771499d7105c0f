"""The process that holds vLLM. It is run as a script, and imports nothing of tersely's."""

import json
import os
import sys

GPU_SHARE = 0.3  # of a GPU's memory; training needs the rest
LAUNCHER_KEYS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_")


def main() -> None:
    folder, context, device = sys.argv[1:]
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # vLLM logs to stdout
    if device == "cuda":  # the one GPU that this process's trainer has
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        own = int(os.environ.get("LOCAL_RANK", 0))
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[own] if visible else str(own)
    for key in [key for key in os.environ if key.startswith(LAUNCHER_KEYS)]:
        del os.environ[key]
    os.environ |= {
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
    }
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")

    from vllm import LLM, SamplingParams

    settings = {"gpu_memory_utilization": GPU_SHARE, "dtype": "bfloat16"}
    engine = LLM(
        folder,
        max_model_len=int(context),
        skip_tokenizer_init=True,
        logprobs_mode="processed_logprobs",  # at the temperature, as the policy's are
        generation_config="vllm",
        distributed_executor_backend="uni",
        **(settings if device == "cuda" else {"dtype": "float32", "enforce_eager": True}),
    )
    replies.write("\n")
    for number, line in enumerate(sys.stdin):
        request = json.loads(line)
        if request["reload"] and number:
            engine.collective_rpc("reload_weights", kwargs={"weights_path": folder})
            engine.reset_prefix_cache()
        prompts, options = [], []
        for prompt, seed, limit, stops in request["jobs"]:
            prompts.append({"prompt_token_ids": prompt})
            common = {**request["sampling"], "logprobs": 0, "detokenize": False}
            options.append(SamplingParams(seed=seed, max_tokens=limit, stop_token_ids=stops, **common))
        outputs = [each.outputs[0] for each in engine.generate(prompts, options, use_tqdm=False)]
        logprobs = [[at[id].logprob for id, at in zip(o.token_ids, o.logprobs, strict=True)] for o in outputs]
        replies.write(
            json.dumps([(list(o.token_ids), own) for o, own in zip(outputs, logprobs, strict=True)]) + "\n"
        )


if __name__ == "__main__":
    main()
