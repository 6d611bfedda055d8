"""Writes what a command makes outside a run folder, and never over a file of the user's.

Beside each output `NAME` lies a hidden receipt, `.NAME.metaprox`, with a hash of what was written.
It moves with its folder, so a copied project or another machine knows the same outputs.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from metaprox.errors import InputError, RunError
from metaprox.store.buckets import is_url, publish
from metaprox.store.folder import FilePath, replace_files


def check_outputs(*paths: FilePath) -> None:
    """Refuses paths that `write_outputs` would refuse. It writes nothing: call it before slow work.

    Raises:
        InputError: A path cannot be a file, or is a file that metaprox did not write or that has
            been edited since.
        RunError: The file or its folder is read-only.
    """
    objections = []
    for path in paths:
        if is_url(path):
            raise InputError(f"{path} is a URL. Write to a file of this machine, and copy that.")
        with _explained(path):
            file = _real(path)
            nearest = next(place for place in (file, *file.parents) if place.exists())
            if not (file.is_file() if nearest == file else nearest.is_dir()):
                needed = "file" if nearest == file else "folder"
                raise InputError(f"Cannot write {path}: {nearest} is not a {needed}.")
            if not os.access(nearest, os.W_OK):
                raise RunError(f"Cannot write {path}: {nearest} is read-only.")
            if nearest == file and file.stat().st_size:  # An empty file has nothing to lose.
                objections += [f"{path}: {reason}"] if (reason := _objection(file)) else []
    if objections:
        raise InputError(
            f"Will not replace {'; nor '.join(objections)}. Name another output, or delete "
            f"{'them' if objections[1:] else 'it'} first."
        )


def write_outputs(files: Mapping[Path, bytes]) -> None:
    """Writes files that belong together: all of them, or else none.

    Missing folders are made. A file that is replaced keeps its mode, and a symbolic link is written
    through. It raises what `check_outputs` does, and a `RunError` if the disk is full.
    """
    check_outputs(*files)
    with _explained(", ".join(map(str, files))):
        real = {_real(path): contents for path, contents in files.items()}
        # Receipts go first and name the old contents too, so that a kill leaves no file unknown.
        receipts = {
            _receipt(file): _line(contents) + (_line(file.read_bytes()) if file.exists() else b"")
            for file, contents in real.items()
        }
        replace_files(receipts | real)
    for folder in {file.parent for file in real}:
        publish(folder)


def _objection(file: Path) -> str | None:
    if not _receipt(file).is_file():
        return "metaprox has no record of writing it"
    if _line(file.read_bytes()) not in _receipt(file).read_bytes():
        return "it has changed since metaprox wrote it"
    return None


def _real(path: FilePath) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _receipt(file: Path) -> Path:
    return file.with_name(f".{file.name}.metaprox")


def _line(contents: bytes) -> bytes:
    """A line of a receipt: the format's version, and the hash."""
    return f"1 {hashlib.sha256(contents).hexdigest()}\n".encode()


@contextlib.contextmanager
def _explained(what: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {what}: {error.strerror or error}.") from None
