import shutil
import signal

import pytest

import tersely
from tersely.data.runs import Run

# Checkpoint often, and die by SIGKILL just before a chosen file would be moved into place.
KILL = """
import os, pathlib, signal, tersely.training.loop as loop
loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE, replace, seen = 0, 0.5, pathlib.Path.replace, []
def deadly(self, target):
    seen.append(target.name)
    if seen.count({name!r}) == {count}:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = deadly
"""


def contents(path):
    run = Run(path)
    files = [*path.glob("models/*/*"), *path.glob("samples/*")]
    return (
        {file.relative_to(path): file.read_bytes() for file in files},
        [{**row, "seconds": 0} for row in run.metrics()],
        run.summary().results,
    )


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(cli, tiny_recipe, tiny_run, tmp_path):
    out, log = tmp_path / "run", ""
    for name, count in [("rules.pt", 40), ("aot-sft", 1), ("aot-o3.pt", 4), ("summary.json", 1)]:
        killed = cli("train", tiny_recipe, "--out", out, prelude=KILL.format(name=name, count=count))
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        log += killed.stderr
    assert all(f"{stage}: resuming at update" in log for stage in ("rules", "aot-sft", "aot-o3"))
    assert cli("train", tiny_recipe, "--out", out).returncode == 0
    assert contents(out) == contents(tiny_run)
    assert not [*out.rglob("*.pt"), *out.rglob("*partial")]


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


def test_a_folder_from_before_a_key_was_added_is_still_the_same_run(tiny_recipe, tiny_run, tmp_path):
    old = shutil.copytree(tiny_run, tmp_path / "old")
    added = ("lora", "preflight", "baselines", "parallel", "tolerance", "algorithm", "length_reward")
    lines = (old / "config.toml").read_text().splitlines()
    (old / "config.toml").write_text("\n".join(line for line in lines if not line.startswith(added)))
    (old / "summary.json").unlink()
    assert tersely.train(tiny_recipe, out=old) == Run(tiny_run).summary()
