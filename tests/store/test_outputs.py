import shutil
import stat
from pathlib import Path

import pytest

from metaprox.errors import InputError, RunError
from metaprox.store.outputs import check_outputs, write_outputs


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_its_own_output_is_replaced_even_in_a_copy_of_the_folder(tmp_path):
    for text in (b"first", b"second"):
        write_outputs({tmp_path / "new" / "out.csv": text})
    copy = shutil.copytree(tmp_path / "new", tmp_path / "copy")
    write_outputs({copy / "out.csv": b"third"})
    assert (tmp_path / "new" / "out.csv").read_bytes() == b"second"
    assert (copy / "out.csv").read_bytes() == b"third"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("mine", "no record"),
        ("edited", "has changed"),
        ("kept", "no record"),
        ("link", "no record"),
    ],
)
def test_a_file_of_the_users_is_refused_and_nothing_is_written(tmp_path, name, reason):
    write_outputs({tmp_path / "edited": b"1", tmp_path / "out": b"1"})
    (tmp_path / "edited").write_bytes(b"2")
    (tmp_path / "mine").write_bytes(b"3")
    (tmp_path / "link").symlink_to("mine")
    shutil.copy(tmp_path / "out", tmp_path / "kept")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name}: .*{reason}"):
        check_outputs(tmp_path / "out", tmp_path / name)
    with pytest.raises(InputError, match=reason):
        write_outputs({tmp_path / "out": b"4", tmp_path / name: b"4"})
    assert contents(tmp_path) == before


def test_modes_and_links_are_kept(tmp_path):
    link, file = tmp_path / "link", tmp_path / "file"
    file.touch(0o600)
    link.symlink_to(file)
    for text in (b"first", b"second"):
        write_outputs({link: text})
    assert link.is_symlink()
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"second", 0o600)


@pytest.mark.parametrize(("name", "problem"), [(".", "not a file"), ("file/a/b", "not a folder")])
def test_a_path_that_cannot_be_a_file_is_the_users_mistake(tmp_path, name, problem):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=problem):
        check_outputs(tmp_path / name)


@pytest.mark.parametrize("step", ["open", "replace"])
def test_files_change_together_or_not_at_all(tmp_path, monkeypatch, step):
    write_outputs({tmp_path / "a": b"old", tmp_path / "c": b"old"})
    before, works, calls = contents(tmp_path), getattr(Path, step), []

    def fail_on_the_last_file(path, *args, **options):
        if path.suffix == ".partial":
            calls.append(path)
            if len(calls) == 6:  # Each of the three has a receipt.
                raise OSError(28, "No space left on device")
        return works(path, *args, **options)

    monkeypatch.setattr(Path, step, fail_on_the_last_file)
    with pytest.raises(RunError, match="No space left") as raised:
        write_outputs({tmp_path / name: b"new" for name in "abc"})
    assert not isinstance(raised.value, InputError)
    assert contents(tmp_path) == before
