import pytest

from tersely import InputError
from tersely.data.atomic import PARTIAL, atomic
from tersely.data.runs import Run


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(path) as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]


@pytest.mark.parametrize("name", ["notes.txt", "config.toml"])
def test_a_foreign_folder_is_left_untouched(tmp_path, name):
    (tmp_path / name).write_text("mine = 1")
    with pytest.raises(InputError, match="not this run's folder"), Run.claim(tmp_path, "train", {}):
        pass
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_other_settings_are_refused_by_name(tmp_path):
    with Run.claim(tmp_path, "train", {"a": {"b": 1}}):
        pass
    with (
        pytest.raises(InputError, match=r"a\.b is 1 there and 2 here"),
        Run.claim(tmp_path, "train", {"a": {"b": 2}}),
    ):
        pass


def test_two_runs_cannot_share_a_folder(tmp_path):
    with (
        Run.claim(tmp_path, "train", {}),
        pytest.raises(InputError, match="another run"),
        Run.claim(tmp_path, "train", {}),
    ):
        pass


def test_a_kill_before_the_config_was_written_does_not_make_a_folder_foreign(tmp_path):
    (tmp_path / f"config.toml{PARTIAL}").write_text("[ters")
    with Run.claim(tmp_path, "train", {"seed": 3}) as run:
        assert run.config()["seed"] == 3
