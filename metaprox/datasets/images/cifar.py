"""CIFAR-FS and FC100: two splits by class of all 60,000 images of CIFAR-100 (Krizhevsky)."""

import tarfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from metaprox.datasets.images.decoding import decode_all, progress
from metaprox.datasets.images.download import Publisher
from metaprox.datasets.images.files import File, files_on_disk, list_files
from metaprox.datasets.images.splits import check_complete, published_split
from metaprox.datasets.images.types import Picture, Preprocessing, RawSplit, SplitReader
from metaprox.errors import InputError

_ARCHIVE = "cifar-100-binary.tar.gz"
PUBLISHER = Publisher(
    family="cifar100",
    url="https://www.cs.toronto.edu/~kriz/",
    checksums={_ARCHIVE: "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"},
)
_PER_CLASS = 600
_NAMES, _RECORDS = "fine_label_names.txt", ("train.bin", "test.bin")
_RECORD = np.dtype([("coarse", "u1"), ("fine", "u1"), ("pixels", "u1", (3, 32, 32))])
_MAX_MEMBER_BYTES = 60_000 * _RECORD.itemsize


def find_files(path: Path) -> list[File]:
    """The file that `path` names or, in a folder, the files of the first form found."""
    files = files_on_disk(path)
    if path.is_file():
        return files
    archives = [file for file in files if file.name in (_ARCHIVE, "cifar100.zip")]
    return archives[:1] or _binary_files(files) or [file for file in files if file.is_image]


def parse(path: Path, files: list[File], *, split: str) -> SplitReader:
    """Reads the publisher's binary version, packed or not, or a folder of images per class."""
    if len(files) == 1 and files[0].name.lower().endswith(".zip"):
        files = list_files(Path(files[0].location))
    lists = published_split(split)
    if len(files) == 1 and files[0].name.lower().endswith((".gz", ".tgz", ".tar")):
        classes = _read_records(_read_tar(files[0]), path)
    elif binary := _binary_files(files):
        classes = _read_records({file.name: _read_member(file) for file in binary}, path)
    else:
        classes = _read_folders(files, {name for names in lists.values() for name in names})
    if not classes:
        raise InputError(
            f"{path} holds neither {_ARCHIVE}, its contents, nor CIFAR-100's class folders."
        )
    check_complete(classes, lists, per_class=_PER_CLASS, title="CIFAR-100", source=path)
    # Ordered by their pixels, so that every form of the dataset gives the same episodes.
    pictures = {
        name: [Picture(name, image.view) for image in sorted(images, key=np.ndarray.tobytes)]
        for name, images in classes.items()
    }
    return lambda part: RawSplit.of(pictures, lists[part])


def _binary_files(files: Iterable[File]) -> list[File]:
    return [file for file in files if file.name in (_NAMES, *_RECORDS)]


def _check_size(size: int, location: str) -> None:
    if size > _MAX_MEMBER_BYTES:
        raise InputError(f"{location} is larger than the whole of CIFAR-100.")


def _read_member(file: File) -> bytes:
    _check_size(file.size, file.location)
    with file.open() as stream:
        return stream.read()


def _read_tar(file: File) -> dict[str, bytes]:
    contents = {}
    try:
        with file.open() as stream, tarfile.open(fileobj=stream) as archive:
            for member in archive:
                _check_size(member.size, f"{member.name} in {file.location}")
                name = member.name.rpartition("/")[2]
                if name in (_NAMES, *_RECORDS) and member.isfile():
                    contents[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    except tarfile.TarError as error:
        raise InputError(f"{file.location} is damaged, or is not a tar archive.") from error
    return contents


def _read_records(contents: dict[str, bytes], path: Path) -> dict[str, list[np.ndarray]]:
    if missing := [name for name in (_NAMES, *_RECORDS) if name not in contents]:
        raise InputError(f"{path} lacks {', '.join(missing)} of CIFAR-100's binary version.")
    names = contents[_NAMES].decode("utf-8-sig", errors="replace").split()
    classes: dict[str, list[np.ndarray]] = defaultdict(list)
    for part in _RECORDS:
        if len(contents[part]) % _RECORD.itemsize:
            raise InputError(f"{part} in {path} is truncated.")
        records = np.frombuffer(contents[part], _RECORD)
        images = records["pixels"].transpose(0, 2, 3, 1)
        for label, name in enumerate(names):
            classes[name] += list(np.ascontiguousarray(images[records["fine"] == label]))
    return classes


def _read_folders(files: list[File], names: set[str]) -> dict[str, list[np.ndarray]]:
    files = [file for file in files if file.is_image and "".join(file.parts[-2:-1]) in names]
    images = decode_all((file.picture() for file in files), Preprocessing(size=32, channels=3))
    classes = defaultdict(list)
    with progress(files, "Reading CIFAR-100") as shown:
        for file, image in zip(shown, images, strict=True):
            classes[file.parts[-2]].append(image)
    return classes
