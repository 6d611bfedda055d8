"""A folder's lock, and writes that are whole or absent."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from metaprox.errors import InputError, RunError
from metaprox.store.buckets import local, publish
from metaprox.store.migrations import migrate

FORMAT_VERSION = 1

FilePath = str | os.PathLike[str]
Json = dict[str, Any]


@contextlib.contextmanager
def writing(path: Path, errors: type[Exception] = OSError) -> Iterator[None]:
    """Turns a failure to write `path`, such as a full disk, into one clear message."""
    try:
        yield
    except errors as error:
        # Orbax passes the system's error on as part of a long text.
        quoted = re.search(r"(?:os_error_code='|Errno )(\d+)", str(error))
        cause = os.strerror(int(quoted[1])) if quoted else str(error).partition("\n")[0]
        raise RunError(
            f"Cannot write {path}: {cause}. What was saved before is whole, and once this is "
            "put right the same command resumes."
        ) from error


class Folder:
    """A folder of JSON and other files, which one process writes at a time. It may be a URL."""

    def __init__(self, path: FilePath) -> None:
        self.path = local(path).resolve()

    def read(self, name: str) -> Any:
        """A JSON file in today's form, or `None` if there is none. It refuses a newer format."""
        file = self.path / name
        if not file.is_file():
            return None
        try:
            stored = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            tested = name in ("results.json", "calibration.json")
            repair = f" To write it again: metaprox evaluate --workdir={self.path}" * tested
            raise InputError(f"{file} is damaged: {error}.{repair}") from None
        if (version := stored.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise InputError(
                f"{file} has format version {version}, and this metaprox reads version "
                f"{FORMAT_VERSION}. Upgrade metaprox."
            )
        return migrate(name, stored, self.path, self.read)

    def read_versioned(self, name: str) -> Any:
        """Likewise, for a file that marks the folder as metaprox's."""
        if (stored := self.read(name)) is not None and "format_version" not in stored:
            raise InputError(f"{self.path / name} was not written by metaprox. Use a new folder.")
        return stored

    def write(self, name: str, contents: Any) -> None:
        """Writes a JSON file."""
        self.replace(name, json.dumps(contents, indent=2, ensure_ascii=False).encode() + b"\n")

    def replace(self, name: str, contents: bytes) -> None:
        """Writes a file, which is at all times either the old one or the whole new one."""
        with writing(self.path / name):
            replace_files({self.path / name: contents})

    def append(self, name: str, contents: bytes) -> None:
        """Adds to the end of a file."""
        with writing(self.path / name), (self.path / name).open("ab") as file:
            file.write(contents)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The system frees the lock however this one ends."""
        file = self.path / ".lock"
        if file.is_file() and file.stat().st_size:  # Locking would empty it.
            raise InputError(f"{file} belongs to another program. Use a new folder.")
        with writing(self.path):
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock(file).acquire(blocking=False)
            except filelock.Timeout:
                raise InputError(f"Another process is using {self.path}.") from None
            except (FileExistsError, NotADirectoryError, PermissionError) as error:
                raise InputError(f"Cannot use {self.path} as a folder: {error.strerror}.") from None
        with lock:
            try:
                yield
            finally:
                publish(self.path)


def replace_files(files: Mapping[Path, bytes]) -> None:
    """Gives each file its contents and keeps its mode. On an error, none of them changes."""
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in files}
    # Nothing can fail after the last rename, so that file needs no way back.
    before = {path: path.read_bytes() for path in list(files)[:-1] if path.is_file()}
    replaced = []
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as stream:
                if path.is_file():
                    shutil.copymode(path, draft)
                stream.write(files[path])
        for path, draft in drafts.items():
            draft.replace(path)
            replaced.append(path)
    except BaseException:
        for path in replaced:
            if path in before:
                replace_files({path: before[path]})
            else:
                path.unlink()
        raise
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
