import subprocess
import sys

import pytest

import tersely

# Three small numbers and a 30k-parameter model: every stage of the quickstart, in seconds.
TINY = """
max_tokens = 150
temperatures = [0.0, 1.0]
task = "game-of-x:numbers=3,high=7,target_high=30,fractions=false,negatives=false,ceiling=60"
scratch = { width = 32, layers = 2, heads = 2 }
problems = { train = 400, validation = 30, test = 40 }

[stages.rules]
kind = "sft"
style = "drill"
joined = 2
scratch_only = true
evaluate = false
traces = 4000
updates = 300
batch = 48
scratch_rate = 0.02

[stages.aot-sft]
kind = "sft"
start = "rules"
length = 8
spread = 3
updates = 100
batch = 16
scratch_rate = 0.01

[stages.aot-o3]
kind = "rl"
start = "aot-sft"
updates = 10
batch = 8
coached = 2
drills = 8
prune = 0.5
lesson_steps = 2

[stages.cot-sft]
kind = "sft"
start = "rules"
style = "cot"
traces = 800
match = ["aot-sft", "aot-o3"]
"""


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def tiny_run(tiny_recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "tiny"
    tersely.train(tiny_recipe, out=out)
    return out


@pytest.fixture
def cli(tmp_path):
    def run(*args, prelude=""):
        command = [sys.executable, "-c", f"{prelude}\nfrom tersely.cli import main; main()", *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run
