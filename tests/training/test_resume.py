import shutil
import signal
from pathlib import Path

import pytest
import torch

import tersely
from tersely.data.runs import Run
from tersely.training import checkpoints, loop
from tersely.training.checkpoints import Checkpoints

# Checkpoint often, and die by SIGKILL just before a chosen file would be moved into place.
KILL = """
import os, pathlib, signal, tersely.training.loop as loop
loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE, replace, seen = 0, 0.5, pathlib.Path.replace, []
def deadly(self, target):
    seen.append(target.parent.name.partition("-0")[0] if target.name == "state.json" else target.name)
    if seen.count({name!r}) == {count}:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = deadly
"""


def contents(path):
    run = Run(path)
    files = [*path.glob("models/*/*"), *path.glob("samples/*"), *path.glob("rollouts/*")]
    return (
        {file.relative_to(path): file.read_bytes() for file in files},
        [{**row, "seconds": 0} for row in run.metrics()],
        run.summary().results,
    )


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(cli, tiny_recipe, tiny_run, tmp_path):
    out, log = tmp_path / "run", ""
    for name, count in [("rules.update", 40), ("aot-sft", 1), ("aot-o3.update", 4), ("summary.json", 1)]:
        killed = cli("train", tiny_recipe, "--out", out, prelude=KILL.format(name=name, count=count))
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        log += killed.stderr
    assert all(f"{stage}: resuming at update" in log for stage in ("rules", "aot-sft", "aot-o3"))
    assert cli("train", tiny_recipe, "--out", out).returncode == 0
    assert contents(out) == contents(tiny_run)
    assert not [*out.glob("checkpoints/*"), *out.rglob("*partial")]


def test_a_finished_run_is_not_touched(tiny_recipe, tiny_run):
    def stamps():
        return {file: file.stat().st_mtime_ns for file in tiny_run.rglob("[!.]*.*")}

    before = stamps()
    assert tersely.train(tiny_recipe, out=tiny_run) == Run(tiny_run).summary()
    assert tersely.train(tiny_run / "config.toml", out=tiny_run) == Run(tiny_run).summary()
    with pytest.raises(tersely.InputError, match="seed is 0 there and 1 here"):
        tersely.train(tiny_recipe, seed=1, out=tiny_run)
    assert stamps() == before


def test_a_damaged_checkpoint_is_named(tiny_recipe, tiny_run, tmp_path):
    (tmp_path / "config.toml").write_bytes((tiny_run / "config.toml").read_bytes())
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/rules.pt").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(tersely.InputError, match=r"rules\.pt is damaged"):
        tersely.train(tiny_recipe, out=tmp_path)


EVERY_KIND = """
max_tokens = 40
temperatures = [1.0]
problems = { train = 50, validation = 2, test = 4 }
[stages]
sft = { kind = "sft", style = "cot", updates = 3, batch = 4 }
latent = { kind = "latent", hide = 2, thoughts = 1, updates = 3, batch = 4 }
star = { kind = "star", start = "base", updates = 3, batch = 8 }
dpo = { kind = "dpo", start = "base", updates = 3, batch = 8 }
rl = { kind = "rl", algorithm = "ppo", updates = 3, batch = 8 }
scorer = { kind = "scorer", updates = 3, batch = 4, best_of = 2 }
correction = { kind = "correction", updates = 3, batch = 4 }
two-attempt = { kind = "two-attempt", start = "correction", updates = 3, batch = 8 }
"""


@pytest.fixture
def interrupted(tiny_run, monkeypatch):
    """Trains a stage of every kind, with Ctrl-C after each checkpoint of a stage's second update."""
    Path("kinds.toml").write_text(EVERY_KIND)
    save = Checkpoints.save

    def save_and_stop(self, update, history):
        save(self, update, history)
        if self.root.parent.name == "broken" and update == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 1e9)
    return lambda out="broken": tersely.train("kinds.toml", model=tiny_run / "models/cot-sft", out=out)


def test_every_kind_of_stage_resumes_after_ctrl_c(interrupted):
    for _ in range(EVERY_KIND.count("kind")):
        with pytest.raises(KeyboardInterrupt):
            interrupted()
    assert interrupted().results == interrupted("whole").results
    assert contents(Path("broken")) == contents(Path("whole"))


def test_a_large_checkpoint_is_written_in_small_files(interrupted, monkeypatch):
    monkeypatch.setattr(checkpoints, "FILE_BYTES", 2**14)
    Path("kinds.toml").write_text(EVERY_KIND.partition("latent =")[0])
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    sizes = [file.stat().st_size for file in Path("broken/checkpoints").glob("*/*.safetensors")]
    assert max(sizes) < sum(sizes) / 3
    assert interrupted().results == interrupted("whole").results
    assert contents(Path("broken")) == contents(Path("whole"))


def test_a_checkpoint_with_one_changed_byte_is_refused(interrupted):
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    saved = bytearray((path := next(Path("broken/checkpoints").glob("*/*.safetensors"))).read_bytes())
    saved[-5] ^= 1
    path.write_bytes(saved)
    with pytest.raises(tersely.InputError, match="is damaged"):
        interrupted()


@pytest.mark.parametrize(
    ("seconds", "file"), [(0, "checkpoints/rules.update-00000001"), (1e9, "models/rules")]
)
def test_a_full_disk_is_named_and_loses_nothing(cli, tiny_recipe, tmp_path, seconds, file):
    """A limit on the size of files stands in for it."""
    full = (
        f"import resource, tersely.training.loop as loop; loop.CHECKPOINT_SECONDS = {seconds}\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    )
    brief = {f"stages.{name}.updates": 2 for name in ("rules", "aot-sft", "aot-o3")}
    failed = cli("train", tiny_recipe, "--out", "run", *(f"--set={key}=2" for key in brief), prelude=full)
    assert failed.returncode == 1 and failed.stderr.endswith(
        f"{file}'; free some space, and repeat the command\n"
    )
    assert not list(tmp_path.rglob("*partial"))
    assert len(tersely.train(tiny_recipe, set=brief, out=tmp_path / "run").results) == 3


def test_a_folder_from_before_a_key_was_added_is_still_the_same_run(tiny_recipe, tiny_run, tmp_path):
    old = shutil.copytree(tiny_run, tmp_path / "old")
    added = ("lora", "preflight", "baselines", "parallel", "tolerance", "algorithm", "length_reward")
    lines = (old / "config.toml").read_text().splitlines()
    (old / "config.toml").write_text("\n".join(line for line in lines if not line.startswith(added)))
    (old / "summary.json").unlink()
    assert tersely.train(tiny_recipe, out=old) == Run(tiny_run).summary()


def test_running_out_of_memory_is_not_called_damage(interrupted, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        interrupted()

    def exhausted(*args, **options):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setattr(torch.distributed.checkpoint, "load", exhausted)
    with pytest.raises(tersely.Stopped, match=r"memory ran out.*keep it"):
        interrupted()
