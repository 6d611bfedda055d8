"""The forms of the ImageNet subsets that pack a split into one file: pickles, HDF5 and npz."""

import csv
import math
import pickle
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from metaprox.datasets.images.files import File
from metaprox.datasets.images.splits import SPLIT_OF_WORD
from metaprox.datasets.images.types import SPLITS, Picture, RawSplit, SplitReader
from metaprox.errors import InputError, require_extra

_CATEGORY_SPLIT = "miniImageNet_category_split_{split}.pickle"
# The files of the other two phases hold more images of the training classes.
_TRAINING_PHASE = "miniImageNet_category_split_train_phase_{split}.pickle"
_LABELS, _PNGS, _ARRAYS = "{split}_labels.pkl", "{split}_images_png.pkl", "{split}_images.npz"
_CONTAINERS = {"set", "frozenset", "list", "dict", "tuple", "bytes", "bytearray"}
_ALLOWED = {
    "builtins": _CONTAINERS,
    "__builtin__": _CONTAINERS,
    "collections": {"OrderedDict", "defaultdict"},
    "_codecs": {"encode"},  # How protocol 2 spells bytes.
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


def find_packed(files: Sequence[File]) -> SplitReader | None:
    """The reader of the first form that `files` are in, if any."""
    if caches := find_splits(files, "mini-imagenet-cache-{split}.pkl"):
        return lambda split: _read_cache(caches[split])
    if read := _find_category_splits(files):
        return read
    if hdf5 := find_splits(files, "{split}_data.hdf5"):
        return lambda split: _read_hdf5(hdf5[split])
    return _find_tiered(files)


def _file_per_split(files: Sequence[File], template: str) -> dict[str, File]:
    """Each split's file, where `{split}` in the name is train, val and so on. Empty if none is."""
    before, after = map(re.escape, template.split("{split}"))
    pattern = re.compile(f"{before}({'|'.join(SPLIT_OF_WORD)}){after}", re.IGNORECASE)
    found: dict[str, File] = {}
    for file in files:
        if match := pattern.fullmatch(file.name):
            other = found.setdefault(SPLIT_OF_WORD[match[1].lower()], file)
            if other.parts[:-1] != file.parts[:-1]:
                raise InputError(
                    f"Both {other.location} and {file.location} could be meant. "
                    "Set data.path to the folder of one of them."
                )
    return found


def _require_all(found: dict[str, File], template: str, beside: File) -> dict[str, File]:
    """The same files, or a message that names the missing ones."""
    words = [split.replace("validation", "val") for split in SPLITS if split not in found]
    if words:
        missing = ", ".join(template.format(split=word) for word in words)
        raise InputError(f"{beside.root} has {beside.name} but lacks {missing}.")
    return found


def find_splits(files: Sequence[File], template: str) -> dict[str, File]:
    """A file for every split, or nothing if the dataset is not in this format."""
    found = _file_per_split(files, template)
    return found and _require_all(found, template, next(iter(found.values())))


@contextmanager
def expecting(file: File, content: str) -> Iterator[None]:
    """Turns the errors of a file that holds something else into a message."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, csv.Error) as error:
        raise InputError(f"{file.location} does not hold {content}: {error!r}") from error


def _picture_of(stored: Any, file: File, index: object) -> Picture:
    """An image kept as uint8 [height, width, 3], or as an encoded file in bytes or a flat array."""
    return Picture(f"Image {index} of {file.location}", partial(_content, stored))


def _content(stored: Any) -> bytes | np.ndarray:
    if isinstance(stored, bytes):
        return stored
    array = np.asarray(stored)
    if array.dtype == np.uint8 and array.ndim in (1, 2) and array.size == len(array):
        return array.tobytes()
    if array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3:
        return array
    raise ValueError(f"it is {array.dtype} {list(array.shape)}, not uint8 [height, width, 3]")


def _find_category_splits(files: Sequence[File]) -> SplitReader | None:
    """Gidaris and Komodakis's mini-ImageNet: `miniImageNet_category_split_*.pickle`."""
    found = _file_per_split(files, _CATEGORY_SPLIT)
    if train := _file_per_split(files, _TRAINING_PHASE).get("train"):
        found["train"] = train
    if not found:
        return None
    _require_all(found, _CATEGORY_SPLIT, next(iter(found.values())))
    return lambda split: _read_category_split(found[split], split)


def _read_cache(file: File) -> RawSplit:
    """Ren et al.'s mini-ImageNet."""
    content = _load_pickle(file)
    with expecting(file, "image_data and class_dict"):
        classes = {
            _as_text(name): [_picture_of(content["image_data"][row], file, row) for row in rows]
            for name, rows in content["class_dict"].items()
        }
    return RawSplit.of(classes, classes)


def _read_category_split(file: File, split: str) -> RawSplit:
    content = _load_pickle(file)
    with expecting(file, "data and as many labels"):
        rows = list(zip(content["data"], content["labels"], strict=True))
        return RawSplit(
            labels=[f"{split}/{int(label):03d}" for _, label in rows],
            pictures=[_picture_of(image, file, row) for row, (image, _) in enumerate(rows)],
        )


@contextmanager
def _hdf5_classes(file: File) -> Iterator[Any]:
    require_extra("hdf5", "h5py")
    import h5py

    with file.open() as stream, h5py.File(stream) as root, expecting(file, "datasets/CLASS"):
        yield root["datasets"]


def _read_hdf5(file: File) -> RawSplit:
    """Torchmeta's form: a dataset per class, of pixels (mini) or of encoded PNGs (tiered)."""
    with _hdf5_classes(file) as classes:
        labels = [name for name, images in classes.items() for _ in range(images.shape[0])]
    return RawSplit(labels=labels, pictures=_hdf5_pictures(file))


def _hdf5_pictures(file: File) -> Iterator[Picture]:
    with _hdf5_classes(file) as classes:
        for name, images in classes.items():
            for row, image in enumerate(images[:]):
                yield _picture_of(image, file, f"{row} of class {name}")


def _find_tiered(files: Sequence[File]) -> SplitReader | None:
    """Ren et al.'s tieredImageNet: pickled labels, with pickled PNGs or an npz of pixels."""
    # Ren's loader leaves an npz beside each pickle that it has used; the PNGs' colours are certain.
    pngs = _file_per_split(files, _PNGS)
    images = _file_per_split(files, _ARRAYS) | pngs
    if not images:
        return None
    beside = next(iter(images.values()))
    _require_all(images, _PNGS if pngs else _ARRAYS, beside)
    label_files = _require_all(find_splits(files, _LABELS), _LABELS, beside)
    wnids = _wnids(files)

    def read(split: str) -> RawSplit:
        labels = _read_labels(label_files[split], split, wnids)
        pictures = (_read_pngs if split in pngs else _read_arrays)(images[split], len(labels))
        return RawSplit(labels=labels, pictures=pictures, bgr=split not in pngs)

    return read


def _wnids(files: Sequence[File]) -> dict[str, str]:
    """The WordNet ID of each English name, where the archive's two lists are at hand."""
    lines = {}
    for file in files:
        if file.name in ("class_names.txt", "synsets.txt"):
            with file.open() as stream:
                lines[file.name] = stream.read().decode("utf-8-sig", "replace").splitlines()
    names = lines.get("class_names.txt", [])
    pairs = zip(names, lines.get("synsets.txt", []), strict=False)
    return {name: wnid for name, wnid in pairs if names.count(name) == 1}


def _read_labels(file: File, split: str, wnids: dict[str, str]) -> list[str]:
    content = _load_pickle(file)
    with expecting(file, "label_specific or labels"):
        key = "label_specific" if "label_specific" in content else "labels"
        labels = [int(label) for label in content[key]]
        # Numbers start again in each split, and two classes may share an English name.
        names = {label: f"{split}/{label:03d}" for label in set(labels)}
        if "label_specific_str" in content:
            english = {label: _as_text(content["label_specific_str"][label]) for label in names}
            uses = Counter(english.values())
            for label, name in english.items():
                names[label] = wnids.get(name, name) if uses[name] == 1 else f"{name} ({label})"
    return [names[label] for label in labels]


def _check_count(file: File, count: int, labels: int) -> None:
    if count != labels:
        raise InputError(f"{file.location} has {count:,} images, but there are {labels:,} labels.")


def _read_pngs(file: File, labels: int) -> Iterator[Picture]:
    content = _load_pickle(file)
    with expecting(file, "a list of PNGs"):
        _check_count(file, len(content), labels)
    return (_picture_of(encoded, file, row) for row, encoded in enumerate(content))


def _read_arrays(file: File, labels: int) -> Iterator[Picture]:
    """Streams the rows, because `np.load` would take all 9.5 GB into memory."""
    with (
        file.open() as outer,
        expecting(file, "images as uint8 [n, height, width, 3]"),
        zipfile.ZipFile(outer) as archive,
        archive.open("images.npy") as stream,
    ):
        np.lib.format.read_magic(stream)
        (count, *shape), column_major, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype != np.uint8 or column_major or len(shape) != 3:
            raise ValueError(f"found {dtype} {[count, *shape]}, fortran_order={column_major}")
        _check_count(file, count, labels)
        for row in range(count):
            image = np.frombuffer(stream.read(math.prod(shape)), np.uint8).reshape(shape)
            yield _picture_of(image, file, row)


class _ArrayUnpickler(pickle.Unpickler):
    """Reads arrays and plain containers. Any other object could run code, and is refused."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # Its name before NumPy 2.
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(
                f"it holds {module}.{name}, and only arrays and plain containers are loaded"
            )
        return super().find_class(module, name)


def _load_pickle(file: File) -> Any:
    """The pickle's content, from Python 2 or 3. A dictionary's keys come back as text."""
    with file.open() as stream:
        try:
            content = _ArrayUnpickler(stream, encoding="latin1").load()
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise InputError(f"{file.location} cannot be read as a pickle: {error}") from error
    if isinstance(content, dict):
        return {_as_text(key): value for key, value in content.items()}
    return content


def _as_text(name: object) -> str:
    """A name that Python 2 may have left as bytes."""
    return name.decode("latin1") if isinstance(name, bytes) else str(name)
