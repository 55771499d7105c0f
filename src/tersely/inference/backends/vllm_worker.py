"""The process that holds vLLM. It is run as a script, and imports nothing of tersely's."""

import base64
import itertools
import json
import multiprocessing
import os
import pickle
import sys
from collections.abc import Iterator
from typing import Any

LAUNCHER_KEYS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_")
LORA_RANKS = (8, 16, 32, 64, 128, 256, 512)  # that vLLM makes room for
DEVICE_ARGUMENT = 6  # of `rebuild_cuda_tensor`


class Commands:
    """Each line of stdin names a method, and is answered with a line."""

    def __init__(self) -> None:
        self.replies = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # vLLM logs to stdout
        self.lora, self.versions = None, itertools.count(1)

    def serve(self) -> None:
        self.replies.write("\n")
        for command, arguments in map(json.loads, sys.stdin):
            self.replies.write(json.dumps(getattr(self, command)(**arguments)) + "\n")

    def start(self, folder: str, gpu: int | None, dtype: str, share: float, rank: int, key: str) -> None:
        multiprocessing.current_process().authkey, self.gpu = bytes.fromhex(key), gpu
        if gpu is not None:  # the one that this process's trainer has
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
        for name in [name for name in os.environ if name.startswith(LAUNCHER_KEYS)]:
            del os.environ[name]
        os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1")
        os.environ["VLLM_HOST_IP"] = "127.0.0.1"
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")

        from vllm import LLM

        self.llm = LLM(
            folder,
            load_format="dummy",
            dtype=dtype.removeprefix("torch."),
            max_model_len=-1,  # the model's, or as much as the cache holds
            skip_tokenizer_init=True,
            logprobs_mode="processed_logprobs",  # in the sampled distribution, as the trainer's are
            generation_config="vllm",
            distributed_executor_backend="uni",
            enable_lora=bool(rank),
            max_lora_rank=next(each for each in LORA_RANKS if each >= rank),
            **({"enforce_eager": True} if gpu is None else {"gpu_memory_utilization": share}),
        )

    def begin_weights(self) -> None:
        """It goes on until `end_weights`, so that only one tensor at a time is held twice."""
        self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": self._weights()})
        self.llm.reset_prefix_cache(reset_running_requests=True)

    def _weights(self) -> Iterator[tuple[str, Any]]:
        while True:
            self.replies.write("null\n")
            command, given = json.loads(sys.stdin.readline())
            if command == "end_weights":
                return
            rebuild, arguments = pickle.loads(base64.b64decode(given["handle"]))
            if self.gpu is not None:
                arguments = (*arguments[:DEVICE_ARGUMENT], 0, *arguments[DEVICE_ARGUMENT + 1 :])
            tensor = rebuild(*arguments).clone()
            tensor.flatten()[:1].cpu()  # waits for the copy
            yield given["name"], tensor

    def adapter(self, folder: str) -> None:
        from vllm.lora.request import LoRARequest

        version = next(self.versions)  # a new one also keeps the prefix cache from being reused
        self.lora = LoRARequest(str(version), version, folder)

    def step(self, added: list[dict[str, Any]], aborted: list[str]) -> list[Any]:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        engine, common = self.llm.llm_engine, {"logprobs": 0, "detokenize": False, "ignore_eos": True}
        for each in added:
            settings = SamplingParams(output_kind=RequestOutputKind.DELTA, **common, **each["settings"])
            prompt = {"prompt_token_ids": each["prompt"]}
            engine.add_request(each["name"], prompt, settings, lora_request=self.lora)
        engine.abort_request(aborted)
        written = []
        for output in engine.step():
            ids, tables = list(output.outputs[0].token_ids), output.outputs[0].logprobs or []
            logprobs = [table[token].logprob for token, table in zip(ids, tables, strict=True)]
            written.append((output.request_id, ids, logprobs, output.finished))
        return written


if __name__ == "__main__":
    Commands().serve()
