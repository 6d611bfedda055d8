"""A folder in a bucket, as a private copy on this machine that is kept in step with it.

A bucket can neither lock, rename nor append. So all else in metaprox works on the copy, and
`publish` uploads what has changed, at each point from which a run could resume.
"""

import atexit
import contextlib
import functools
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from metaprox.errors import ALIASES, InputError, RunError, require_choice, require_extra

_URL = re.compile(r"(\w{2,}):/+(.*?)/*")
_SCHEMES = ("gs", "s3")
_LAST = "_CHECKPOINT_METADATA"  # Orbax's. Uploaded last, it shows that a checkpoint is whole.
_IN_CHECKPOINT = re.compile(r"(.*/checkpoints/\d+)/")
# By local file: its time and size when it last equalled the bucket's.
_in_step: dict[Path, tuple[int, int]] = {}


def is_url(path: object) -> bool:
    """Whether it names a bucket rather than a folder of this machine."""
    return bool(_URL.fullmatch(str(path)))


def local(path: str | os.PathLike[str]) -> Path:
    """A folder as it is, or a fresh copy of what lies at a bucket's URL."""
    if not (url := _URL.fullmatch(str(path))):
        return Path(path).expanduser()
    require_choice("A URL's scheme", scheme := url[1], _SCHEMES)
    if scheme == "s3":
        require_extra("s3", "s3fs")
    if {"", ".", ".."} & set(url[2].split("/")):
        raise InputError(f"{path} must be {scheme}://BUCKET/FOLDER.")
    folder = _root() / scheme / url[2]
    with _explained(InputError, f"Cannot read {path}"):
        if not (bucket := _remote(_root() / scheme / url[2].partition("/")[0])).exists():
            raise FileNotFoundError(f"there is no bucket {bucket}, or you may not list it")
        _download(folder)
    return folder


def publish(folder: Path) -> None:
    """Makes the bucket equal to this part of a copy. Any other folder is left alone."""
    if not (_root.cache_info().currsize and folder.is_relative_to(_root())):
        return
    files = [x for x in folder.rglob("*") if x.is_file() and x.name != ".lock"]
    with _explained(RunError, f"Cannot write {folder}"):
        # In the order of their writing, so that a kill leaves what it could have left on a disk.
        for file in sorted(
            files, key=lambda x: (x.name == _LAST, x.name == "results.json", _stamp(x))
        ):
            if _in_step.get(file) != _stamp(file):
                _remote(file).write_bytes(file.read_bytes())
                _in_step[file] = _stamp(file)
        gone = [x for x in _in_step if x.is_relative_to(folder) and not x.exists()]
        for file in sorted(gone, key=lambda x: x.name != _LAST):
            _remote(file).unlink(missing_ok=True)
            del _in_step[file]


def _download(folder: Path) -> None:
    def fetch(file: Path) -> None:
        checkpoint, own = _IN_CHECKPOINT.match(file.as_posix()), _in_step.get(file)
        is_whole = not checkpoint or Path(checkpoint[1], _LAST) in found
        is_being_written = own and file.exists() and own != _stamp(file)
        if is_whole and not is_being_written:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_remote(file).read_bytes())
            _in_step[file] = _stamp(file)

    with ThreadPoolExecutor(16) as requests:
        found, level = set[Path](), [folder] * _remote(folder).is_dir()
        while level:
            below = [x for inside in requests.map(_entries, level) for x in inside]
            are_folders = requests.map(lambda x: _remote(x).is_dir(), below)
            level = list(itertools.compress(below, are_folders))
            found |= set(below) - set(level)
        for file in [x for x in _in_step if x.is_relative_to(folder) and x not in found]:
            file.unlink(missing_ok=True)
            del _in_step[file]
            with contextlib.suppress(OSError):
                os.removedirs(file.parent)
        list(requests.map(fetch, found))


def _entries(folder: Path) -> list[Path]:
    # A listing may have the folder itself, as an object without a name.
    names = {x.name for x in _remote(folder).iterdir() if x != _remote(folder)}
    return [folder / name for name in names - {".", ".."}]


def _remote(file: Path) -> Any:
    from etils import epath

    scheme, *parts = file.relative_to(_root()).parts
    return epath.Path(f"{scheme}://{'/'.join(parts)}")


def _stamp(file: Path) -> tuple[int, int]:
    return (status := file.stat()).st_mtime_ns, status.st_size


@functools.cache
def _root() -> Path:
    import fsspec.config

    root = Path(tempfile.mkdtemp(prefix="metaprox-")).resolve()
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    for scheme in _SCHEMES:
        ALIASES[f"{root / scheme}{os.sep}"] = f"{scheme}://"
        # Another machine may have written since this one last looked.
        fsspec.config.conf.setdefault(scheme, {}).setdefault("use_listings_cache", False)
    return root


@contextlib.contextmanager
def _explained(kind: type[Exception], problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each cloud's library has its own.
        raise kind(f"{problem}: {error}.") from error
