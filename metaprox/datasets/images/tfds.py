"""Any image-classification dataset of tensorflow-datasets, split by class."""

import hashlib
import importlib.util
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from metaprox.datasets.images.cache import CacheEntry
from metaprox.datasets.images.decoding import REVISION, progress
from metaprox.datasets.images.files import list_files, signature
from metaprox.datasets.images.splits import complete_split, split_named
from metaprox.datasets.images.types import (
    ImageDataset,
    Picture,
    Preprocessing,
    RawSplit,
    SplitReader,
)
from metaprox.errors import InputError

# A catalogue name, then perhaps a config and a version: emnist/balanced:3.1.0.
_NAME = re.compile(r"(\w+)(/[\w.+-]+)?(:[\d.*]+)?")
_NEEDS_TENSORFLOW = "needs TensorFlow: pip install '.[tensorflow]'."


def load(
    name: str,
    data_dir: str | os.PathLike[str] | None,
    preprocessing: Preprocessing,
    *,
    split_seed: int,
    min_classes: int,
) -> ImageDataset:
    """The named dataset, which TFDS first downloads and prepares if `data_dir` lacks it."""
    if not (match := _NAME.fullmatch(name)):
        raise InputError(f"tfds/{name} is not of the form tfds/NAME[/CONFIG][:VERSION].")
    root = Path(data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    folder = root / match[1]
    options = {"name": name, "split_seed": split_seed, "min_classes": min_classes}
    entry = CacheEntry(family="tfds", preprocessing=preprocessing, options=options)
    # Importing TFDS takes seconds, so the cache is tried without it.
    if dataset := entry.open(folder, _signature(folder)):
        return dataset
    builder = _prepared_builder(name, root)
    return entry.load(folder, _signature(folder), partial(_parse, builder, split_seed, min_classes))


def _signature(folder: Path) -> str:
    return f"{signature(list_files(folder) if folder.is_dir() else [])}-{REVISION}"


def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _prepared_builder(name: str, root: Path) -> Any:
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, data_dir=root)
        _feature_keys(builder)
        if not builder.is_prepared():
            # Only array_record is read back without TensorFlow, and TFDS installs it only on Linux.
            form = "array_record" if _is_installed("array_record") else "tfrecord"
            builder = tfds.builder(name, data_dir=root, file_format=form)
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except InputError:
        raise
    except tfds.core.registered.DatasetNotFoundError as error:
        raise InputError(f"tfds/{name} is neither in the TFDS catalogue nor in {root}.") from error
    except Exception as error:  # Each builder is its own program, with its own ways to fail.
        if isinstance(error, ImportError) and not _is_installed("tensorflow"):
            raise InputError(f"Preparing tfds/{name} in {root} {_NEEDS_TENSORFLOW}") from error
        raise InputError(f"TFDS could not prepare {name} in {root}: {error}") from error
    return builder


def _feature_keys(builder: Any) -> tuple[str, str]:
    """The names of the image and of the label."""
    import tensorflow_datasets as tfds

    features = dict(builder.info.features.items())
    for keys in (builder.info.supervised_keys, ("image", "label")):
        if keys and all(isinstance(key, str) for key in keys):
            image, label = features.get(keys[0]), features.get(keys[1])
            if isinstance(image, tfds.features.Image) and isinstance(
                label, tfds.features.ClassLabel
            ):
                return keys[0], keys[1]
    raise InputError(
        f"tfds/{builder.name} has no image with a class label; it has {', '.join(features)}."
    )


def _examples(builder: Any) -> Iterator[tuple[str, int, bytes]]:
    """The split, label and encoded image of every example, always in the same order."""
    import tensorflow_datasets as tfds

    image, label = _feature_keys(builder)
    # Still encoded, because TFDS's own pixels depend on which image libraries are installed.
    options = {"decoders": {image: tfds.decode.SkipDecoding()}}
    is_array_record = builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD
    if is_array_record and not _is_installed("array_record"):
        raise InputError(
            f"{builder.data_dir} is in array_record format, and that package is not installed. "
            "Install it, or delete the folder to prepare the dataset again as TFRecord."
        )
    if not is_array_record and not _is_installed("tensorflow"):
        raise InputError(
            f"{builder.data_dir} is not in array_record format, and {_NEEDS_TENSORFLOW}"
        )
    for split, info in sorted(builder.info.splits.items()):
        count = 0
        try:
            if is_array_record:
                examples = builder.as_data_source(split, **options)
            else:
                examples = tfds.as_numpy(builder.as_dataset(split, **options))
            for example in examples:
                count += 1
                yield split, int(example[label]), example[image]
        except Exception as error:  # TensorFlow's and ArrayRecord's errors share no base.
            raise InputError(f"{builder.data_dir} cannot be read: {error}") from error
        if count != info.num_examples:
            raise InputError(
                f"{builder.data_dir} is incomplete: {split} has {count:,} of its "
                f"{info.num_examples:,} examples. Delete the folder to prepare it again."
            )


def _parse(builder: Any, split_seed: int, min_classes: int) -> SplitReader:
    classes, by_split = _class_of_each_example(builder)
    lists = complete_split(
        _published(by_split),
        seed=split_seed,
        min_classes=min_classes,
        source=f"tfds/{builder.name}",
    )

    def read(split: str) -> RawSplit:
        wanted = set(lists[split])
        pictures = (
            Picture(f"An image of class {name} in {builder.data_dir}", partial(bytes, encoded))
            for name, (_, _, encoded) in zip(classes, _examples(builder), strict=True)
            if name in wanted
        )
        return RawSplit(labels=[name for name in classes if name in wanted], pictures=pictures)

    return read


def _published(by_split: dict[str | None, set[str]]) -> dict[str, set[str]]:
    """The test and validation classes where TFDS keeps them apart; the rest are for training."""
    given: dict[str, set[str]] = {}
    for split in ("test", "validation"):
        own = by_split.get(split, set()).difference(*given.values())
        if own and own.isdisjoint(by_split.get("train", own)):
            given[split] = own
    return given | {"train": set().union(*by_split.values()).difference(*given.values())}


def _class_of_each_example(builder: Any) -> tuple[list[str], dict[str | None, set[str]]]:
    """Also the classes of each split, under None for splits such as `extra`.

    An empty name marks an example that has no label, or that an earlier split also holds.
    """
    names = builder.info.features[_feature_keys(builder)[1]].names
    uses = Counter(names)
    names = [name if uses[name] == 1 else f"{name} ({label})" for label, name in enumerate(names)]
    first_split: dict[tuple[int, bytes], str] = {}
    classes, by_split = [], defaultdict(set)
    total = builder.info.splits.total_num_examples
    with progress(_examples(builder), "Reading labels", total=total) as examples:
        for split, label, encoded in examples:
            is_new = (
                first_split.setdefault((label, hashlib.sha256(encoded).digest()), split) == split
            )
            classes.append(names[label] if label >= 0 and is_new else "")
            if label >= 0:
                by_split[split_named(split)].add(names[label])
    return classes, by_split
