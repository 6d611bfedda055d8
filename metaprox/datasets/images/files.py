"""One view of the files in a folder or a zip. An archive is read in place, never unpacked."""

import hashlib
import lzma
import os
import re
import threading
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from metaprox.datasets.images.decoding import is_picture
from metaprox.datasets.images.types import Picture
from metaprox.errors import InputError

MAX_FILES = 5_000_000
MAX_ARCHIVE_BYTES = 500 * 10**9
MAX_IMAGE_BYTES = 10**9

# Pillow would give a camera's raw file as its thumbnail, or as the sensor's grey mosaic.
_RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".raw")
# The last row cannot be decoded. It is listed so that such pictures are named, and not skipped.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    *(".heic", ".heif", ".jxl", ".jp2", ".psd", ".svg", ".dcm", ".exr", ".tga", *_RAW_SUFFIXES),
)
_NOTES = re.compile(
    r"readme|licen[cs]e|icon\r|.*\.(?:txt|md|[ct]sv|xlsx?|jsonl?|xml|ya?ml|html?|ini|db|log|py"
    r"|xmp|aae|lnk|url)",
    re.IGNORECASE,
)
_JUNK_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
# zipfile raises RuntimeError for a password and for an unknown compression method.
_READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


class File(NamedTuple):
    """A file below `root`. Its `revision`, a time or a checksum, changes with its content."""

    root: Path
    parts: tuple[str, ...]
    size: int
    revision: int
    opener: Callable[[], IO[bytes]]
    lock: AbstractContextManager = nullcontext()

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.parts[-1]

    @property
    def location(self) -> str:
        """The whole path, for messages."""
        return os.sep.join((str(self.root), *self.parts))  # noqa: PTH118 (a Path is slower)

    @property
    def is_image(self) -> bool:
        """Whether the name says that this is an image."""
        return self.name.lower().endswith(IMAGE_SUFFIXES)

    @property
    def is_raw(self) -> bool:
        """Whether the name says that this is a camera's raw file."""
        return self.name.lower().endswith(_RAW_SUFFIXES)

    @property
    def is_note(self) -> bool:
        """Whether the name says that this only accompanies images, as a sidecar does."""
        return bool(_NOTES.fullmatch(self.name))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the file; a failure to read it becomes a message that names it."""
        with naming_failures(self.location), self.opener() as stream:
            yield stream

    def picture(self) -> Picture:
        """This file as an image to decode later."""
        return Picture(self.location, self._read_image, self.size)

    def _read_image(self) -> bytes:
        if self.size > MAX_IMAGE_BYTES:
            raise InputError(f"{self.location} is over the limit of {MAX_IMAGE_BYTES:,} bytes.")
        if self.is_raw:
            raise InputError(f"{self.location} is a camera's raw file. Export it as JPEG or PNG.")
        with self.lock, self.open() as stream:
            return stream.read()


@contextmanager
def naming_failures(location: str | Path) -> Iterator[None]:
    """Turns the errors of a missing, truncated or locked file into an `InputError`."""
    try:
        yield
    except _READ_ERRORS as error:
        raise InputError(f"{location} cannot be read: {error}") from error


def existing(path: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded, or a message if nothing is there."""
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"{found} does not exist.")
    return found


def single_file(path: Path) -> File:
    """One file on disk."""
    with naming_failures(path):
        status = path.stat()
    return File(path.parent, (path.name,), status.st_size, status.st_mtime_ns, partial(_open, path))


def is_folder_or_zip(path: Path) -> bool:
    """Whether `list_files` can look inside `path`."""
    return path.is_dir() or path.suffix.lower() == ".zip"


def list_files(path: Path) -> list[File]:
    """The visible files of a folder or zip, sorted by their names' composed Unicode form."""
    if not is_folder_or_zip(path):
        raise InputError(f"{path} is neither a folder nor a zip. If it is an archive, unpack it.")
    files = []
    with naming_failures(path):
        for file in _walk(path, path, (), frozenset()) if path.is_dir() else _members(path):
            files.append(file)
            if len(files) > MAX_FILES:
                raise InputError(f"{path} holds more than the limit of {MAX_FILES:,} files.")
    return sorted(files, key=lambda file: composed("\0".join(file.parts)))


def images_among(files: list[File]) -> list[File]:
    """Those that are images by their name or content, less a raw file that is beside its JPEG."""

    def is_image(file: File) -> bool:
        if file.is_image or file.is_note:
            return file.is_image
        with suppress(InputError), file.open() as stream:
            return is_picture(stream)
        return False

    def stem(file: File) -> tuple[str, ...]:
        return *file.parts[:-1], file.name.rpartition(".")[0]

    images = list(filter(is_image, files))
    developed = {stem(file) for file in images if not file.is_raw}
    return [file for file in images if not (file.is_raw and stem(file) in developed)]


def files_on_disk(path: Path) -> list[File]:
    """The files of a folder, or the file itself: an archive is not opened."""
    return list_files(path) if path.is_dir() else [single_file(path)]


def signature(files: Iterable[File]) -> str:
    """A hash that changes when a file is added, removed, renamed or rewritten."""
    listing = [(file.parts, file.size, file.revision) for file in files]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def composed(name: str) -> str:
    """One spelling for a name, as macOS stores é in two code points and other systems in one."""
    return unicodedata.normalize("NFC", name)


def _open(path: str | Path) -> IO[bytes]:
    return Path(path).open("rb")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _JUNK_FOLDERS


def _walk(root: Path, folder: Path, parts: tuple[str, ...], above: frozenset) -> Iterator[File]:
    """Follows links, as datasets are often made of them, but not round a loop."""
    target = folder.resolve()
    if target in above:
        return
    for entry in list(os.scandir(folder)):
        if _is_hidden(entry.name):
            continue
        below = (*parts, entry.name)
        if entry.is_dir():
            yield from _walk(root, Path(entry), below, above | {target})
        elif entry.is_file() or entry.is_symlink():
            # A broken link is listed, so that it is named if it stands for an image.
            status = entry.stat(follow_symlinks=entry.is_file())
            yield File(root, below, status.st_size, status.st_mtime_ns, partial(_open, entry.path))


def _members(path: Path) -> Iterator[File]:
    try:
        # macOS writes UTF-8 names without setting the flag that says so.
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        raise InputError(
            f"{path} has file names that are not UTF-8. Unpack it, and name the folder instead."
        ) from None
    if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES:,} bytes.")
    lock = threading.Lock()  # Members share one file position.
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if ".." in parts:
            raise InputError(f"{path} holds {name}, which points outside the archive.")
        if parts and not name.endswith("/") and not any(map(_is_hidden, parts)):
            opener = partial(archive.open, member)
            yield File(path, parts, member.file_size, member.CRC, opener, lock)
