"""The two pickled forms of mini-ImageNet: Ren et al.'s and Gidaris and Komodakis's."""

from collections.abc import Sequence

from metaprox.datasets.images.files import File
from metaprox.datasets.images.imagenet.parts import (
    expecting,
    file_per_split,
    find_splits,
    picture_of,
    require_all,
)
from metaprox.datasets.images.imagenet.unpickling import as_text, load_pickle
from metaprox.datasets.images.types import RawSplit, SplitReader

_CATEGORY_SPLIT = "miniImageNet_category_split_{split}.pickle"
# The files of the other two phases hold more images of the training classes.
_TRAINING_PHASE = "miniImageNet_category_split_train_phase_{split}.pickle"


def find_caches(files: Sequence[File]) -> SplitReader | None:
    """Reads `mini-imagenet-cache-{split}.pkl`."""
    found = find_splits(files, "mini-imagenet-cache-{split}.pkl")
    return (lambda split: _read_cache(found[split])) if found else None


def find_category_splits(files: Sequence[File]) -> SplitReader | None:
    """Reads `miniImageNet_category_split_*.pickle`."""
    found = file_per_split(files, _CATEGORY_SPLIT)
    if train := file_per_split(files, _TRAINING_PHASE).get("train"):
        found["train"] = train
    if not found:
        return None
    require_all(found, _CATEGORY_SPLIT, next(iter(found.values())))
    return lambda split: _read_category_split(found[split], split)


def _read_cache(file: File) -> RawSplit:
    content = load_pickle(file)
    with expecting(file, "image_data and class_dict"):
        classes = {
            as_text(name): [picture_of(content["image_data"][row], file, row) for row in rows]
            for name, rows in content["class_dict"].items()
        }
    return RawSplit.of(classes, classes)


def _read_category_split(file: File, split: str) -> RawSplit:
    content = load_pickle(file)
    with expecting(file, "data and as many labels"):
        rows = list(zip(content["data"], content["labels"], strict=True))
        return RawSplit(
            labels=[f"{split}/{int(label):03d}" for _, label in rows],
            pictures=[picture_of(image, file, row) for row, (image, _) in enumerate(rows)],
        )
