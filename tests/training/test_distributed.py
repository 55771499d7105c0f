"""Two processes, as `torchrun` and `accelerate launch` start them, against one."""

import json
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import tersely
from tersely.data.runs import Run

RECIPE = """
max_tokens = 64
temperatures = [1.0]
problems = { validation = 9, test = 9 }
[stages.a]
kind = "dpo"
updates = 2
batch = 3
learning_rate = 1e-4
checks = 0
[stages.b]
kind = "rl"
start = "a"
algorithm = "ppo"
updates = 4
batch = 3
samples = 3
learning_rate = 1e-4
checks = 1
tolerance = 1
"""
# Checkpoints every update, and if asked dies just after one of the last stage's.
SCRIPT = """
import os, pathlib, sys, tersely.training.loop as loop
from tersely.cli import main
loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE, replace = 0, 1e9, pathlib.Path.replace
loop.choose = lambda checks, *_: checks[-1]
def deadly(self, target):
    replace(self, target)
    if target.parent.name.startswith("b.update") and not (mark := pathlib.Path("killed")).exists():
        mark.touch()
        os._exit(9)
pathlib.Path.replace = deadly
main()
"""


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@pytest.mark.parametrize(("parallel", "lora", "dtype"), [("ddp", 0, 32), ("fsdp", 0, 32), ("fsdp", 4, 16)])
def test_two_processes_killed_and_resumed_give_the_one_process_update(
    rambler, sums_file, tmp_path, parallel, lora, dtype, monkeypatch
):
    settings = f"parallel = '{parallel}'\nlora = {lora}\ndtype = '{'float32' if dtype == 32 else 'bfloat16'}'"
    (recipe := tmp_path / "recipe.toml").write_text(f"{settings}\n{RECIPE}")
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setattr("tersely.training.loop.choose", lambda checks, *_: checks[-1])
    alone = tersely.train(recipe, model=rambler, data=sums_file, out=tmp_path / "one")
    for _ in range(2):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        launch = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
        ]
        command = [
            *launch,
            "script.py",
            "train",
            recipe,
            "--model",
            rambler,
            "--data",
            sums_file,
            "--out",
            "two",
            "--json",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and done.stderr.count("b: resuming at update 1") == 1, done.stderr[-4000:]
    assert dtype == 16 or json.loads(done.stdout)["results"] == alone.model_dump(mode="json")["results"]
    start, one, two = (
        torch.cat([weight.flatten() for weight in load_file(path / "model.safetensors").values()])
        for path in (Run(rambler).model_path("sft"), tmp_path / "one/models/b", tmp_path / "two/models/b")
    )
    assert (one - two).norm() < (0.01 if dtype == 32 else 0.7) * (one - start).norm()
